import { build } from "esbuild";

await build({
  entryPoints: { cordon: "cli/main.ts", "embedded-daemon": "src/server/embedded-daemon.ts" },
  outdir: "dist",
  chunkNames: "chunks/[name]-[hash]",
  bundle: true,
  splitting: true,
  format: "esm",
  platform: "node",
  target: "node20",
  packages: "external",
  logLevel: "warning",
});
