// Stores the program's bytecode for the Node that runs this, which the build and the installation both do.
// V8 compiles a function when it is first called, so the program rehearses commands as far as it can without a daemon,
// a sandbox or a cgroup.
import { loadProgram } from "./load-program.js";

const REHEARSALS = [
  "exec run --socket dist/rehearsal.sock --workspace none -- true",
  "confine run --dir dist -- true",
  "confine run --dir dist --local rehearsal --net -- true",
];

const program = loadProgram(new URL("program.cjs", import.meta.url));
process.env.CORDON_CONFINE_CGROUP_ROOT = "/nonexistent";
process.stderr.write = () => true;
for (const line of REHEARSALS) {
  process.argv.splice(2, Infinity, ...line.split(" "));
  await new Promise((ended) => {
    process.exit = ended as typeof process.exit;
    program.run();
  });
}
program.saveBytecode();
process.exitCode = 0;
