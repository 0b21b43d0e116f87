// Builds the programs. The library that the package exports is built by tsc, from tsconfig.library.json.
import { readFileSync, rmSync } from "node:fs";
import { build } from "esbuild";

// Node takes longer to find and link the hundreds of files in these than a whole command takes to run.
const BUNDLED = /^(@bufbuild\/|@connectrpc\/|clipanion$|typanion$)/;
const { dependencies } = JSON.parse(readFileSync("package.json", "utf8")) as { dependencies: Record<string, string> };

rmSync("dist/chunks", { recursive: true, force: true });
await build({
  entryPoints: { cordon: "cli/main.ts", "embedded-daemon": "src/server/embedded-daemon.ts" },
  outdir: "dist",
  chunkNames: "chunks/[name]-[hash]",
  bundle: true,
  splitting: true,
  format: "esm",
  platform: "node",
  target: "node20",
  external: Object.keys(dependencies).filter((name) => !BUNDLED.test(name)),
  // Clipanion names its entry without an extension, and only its ES build can be bundled into a module.
  resolveExtensions: [".mjs", ".ts", ".js"],
  logLevel: "warning",
});
