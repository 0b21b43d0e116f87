import { createRequire } from "node:module";
import { Script } from "node:vm";

export interface Program {
  run(): void;
  /** Stores the bytecode of all that has run so far, for later starts. */
  saveBytecode(): void;
}

/**
 * Compiles the bundled program from the bytecode that the build stored, which spares a short command a fifth of its
 * time. V8 ignores bytecode from another version of itself, and then compiles the source.
 */
export function loadProgram(url: URL): Program {
  const require = createRequire(url);
  // An import would evaluate every lazy export of the module, streams and promises included.
  const fs = require("node:fs") as typeof import("node:fs");
  const bytecode = new URL(`${url}.bytecode`);
  const script = new Script(fs.readFileSync(url, "utf8"), {
    filename: url.href,
    cachedData: fs.existsSync(bytecode) ? fs.readFileSync(bytecode) : undefined,
  });
  return {
    run: () => script.runInThisContext()(require, url.href),
    saveBytecode: () => fs.writeFileSync(bytecode, script.createCachedData()),
  };
}
