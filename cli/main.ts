import { flushed } from "./output-streams.js";
import { runCli } from "./run-cli.js";
import { VERBS } from "./verbs.js";

// Whoever writes learns of a closed pipe from the write itself. Unheard, the event would crash the program.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

// Should the verb be left waiting with nothing to wake it, that must not pass for success.
process.exitCode = 1;

void runCli(process.argv.slice(2), VERBS).then(async (status) => {
  await Promise.all([flushed(process.stdout), flushed(process.stderr)]);
  // A read of stdin may still be pending, and would keep the process alive.
  process.exit(status);
});
