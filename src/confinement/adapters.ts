import type { Adapter, Site } from "./adapter.js";
import { LinuxAdapter } from "./linux/linux-adapter.js";
import { OciAdapter } from "./oci/oci-adapter.js";
import { VmAdapter } from "./vm/vm-adapter.js";

/** Every adapter that confines, the default first. */
export function confiningAdapters(site: Site): Adapter[] {
  return [new LinuxAdapter(site), new OciAdapter(site), new VmAdapter(site)];
}
