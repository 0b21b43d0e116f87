import type { Adapter, Site } from "./adapter.js";
import { LinuxAdapter } from "./linux/linux-adapter.js";
import { VmAdapter } from "./vm/vm-adapter.js";

/** Every adapter that confines, the default first. */
export function confiningAdapters(site: Site): Adapter[] {
  return [new LinuxAdapter(site), new VmAdapter(site)];
}
