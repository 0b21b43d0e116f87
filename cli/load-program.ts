import { createRequire } from "node:module";
import { Script } from "node:vm";

export interface Program {
  run(): void;
  /** Stores the bytecode of all that has run so far, for later starts. */
  saveBytecode(): void;
}

/**
 * Compiles the bundled program from the bytecode that the build stored, which spares a short command a fifth of its
 * time. Under another Node there is none, and the source is compiled.
 */
export function loadProgram(url: URL): Program {
  const require = createRequire(url);
  // An import would evaluate every lazy export of the module, streams and promises included.
  const fs = require("node:fs") as typeof import("node:fs");
  // V8's own check of its version overlooks the patches by which Node's releases differ.
  const bytecode = new URL(`bytecode/${process.version}-${process.arch}`, url);
  const script = new Script(fs.readFileSync(url, "utf8"), {
    filename: url.href,
    cachedData: fs.existsSync(bytecode) ? fs.readFileSync(bytecode) : undefined,
  });
  return {
    run: () => script.runInThisContext()(require, url.href),
    saveBytecode() {
      fs.mkdirSync(new URL(".", bytecode), { recursive: true });
      fs.writeFileSync(bytecode, script.createCachedData());
    },
  };
}
