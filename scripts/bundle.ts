// Builds the programs. The library that the package exports is built by tsc, from tsconfig.library.json.
import { readFileSync, rmSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { type BuildOptions, build } from "esbuild";
import { loadProgram } from "../cli/load-program.js";

// Node takes longer to find and link the hundreds of files in these than a whole command takes to run.
const BUNDLED = /^(@bufbuild\/|@connectrpc\/|clipanion$|ipaddr\.js$|typanion$)/;
const PROGRAM = "dist/program.cjs";
const { dependencies } = JSON.parse(readFileSync("package.json", "utf8")) as { dependencies: Record<string, string> };

const common: BuildOptions = {
  bundle: true,
  platform: "node",
  target: "node20",
  // Clipanion names its entry without an extension, and only its ES build can be pruned.
  resolveExtensions: [".mjs", ".ts", ".js"],
  external: Object.keys(dependencies).filter((name) => !BUNDLED.test(name)),
  logLevel: "warning",
};

// V8 tells stale bytecode only by the length of the source.
rmSync(`${PROGRAM}.bytecode`, { force: true });

// One script, because only a script takes bytecode. What it imports dynamically is still evaluated only on demand.
await build({
  ...common,
  entryPoints: ["cli/main.ts"],
  outfile: PROGRAM,
  format: "cjs",
  minifyWhitespace: true,
  minifySyntax: true,
  lineLimit: 200,
  supported: { "dynamic-import": false },
  define: { "import.meta.url": "programUrl" },
  banner: { js: "(function (require, programUrl) {" },
  footer: { js: "})" },
});
await build({
  ...common,
  entryPoints: { cordon: "cli/launch.ts", "embedded-daemon": "src/server/embedded-daemon.ts" },
  outdir: "dist",
  format: "esm",
});

// V8 compiles a function when it is first called, so the program rehearses a command, up to finding no daemon.
const program = loadProgram(pathToFileURL(PROGRAM));
process.argv.splice(2, Infinity, ..."exec run --socket dist/rehearsal.sock --workspace none -- true".split(" "));
process.stderr.write = () => true;
process.on("exit", () => {
  program.saveBytecode();
  process.exitCode = 0;
});
program.run();
