import type { Adapter, Site } from "./adapter.js";
import { LinuxAdapter } from "./linux/linux-adapter.js";
import { isGvisor } from "./oci/find-runtime.js";
import { GvisorAdapter } from "./oci/gvisor-adapter.js";
import { OciAdapter } from "./oci/oci-adapter.js";
import { VmAdapter } from "./vm/vm-adapter.js";

/** Every adapter that confines, the default first. */
export function confiningAdapters(site: Site): Adapter[] {
  const oci = isGvisor(site.ociRuntime) ? new GvisorAdapter(site) : new OciAdapter(site);
  return [new LinuxAdapter(site), oci, new VmAdapter(site)];
}
