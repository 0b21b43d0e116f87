import { createRequire } from "node:module";
import { dirname, join } from "node:path";

const require = createRequire(import.meta.url);

/** A path inside the installed package, which is the same from the sources and from the bundle. */
export function packagePath(...parts: string[]): string {
  return join(dirname(require.resolve("cordon/package.json")), ...parts);
}

export function cordonVersion(): string {
  return (require("cordon/package.json") as { version: string }).version;
}
