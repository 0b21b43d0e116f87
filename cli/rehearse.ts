// Stores the program's bytecode for the Node that runs this, which the build and the installation both do.
// V8 compiles a function when it is first called, so the program rehearses a command, up to finding no daemon.
import { loadProgram } from "./load-program.js";

const program = loadProgram(new URL("program.cjs", import.meta.url));
process.argv.splice(2, Infinity, ..."exec run --socket dist/rehearsal.sock --workspace none -- true".split(" "));
process.stderr.write = () => true;
process.on("exit", () => {
  program.saveBytecode();
  process.exitCode = 0;
});
program.run();
