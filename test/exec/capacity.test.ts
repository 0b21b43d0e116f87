import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Signal } from "../../gen/es/cordon/v1/command_pb.js";
import { refusalFrom, startDaemon } from "../support/daemon.js";
import { scratchDirectory } from "../support/trees.js";

test("past the cap an exec waits, past the queue it is refused, and its operation id stays usable", async () => {
  await using scratch = scratchDirectory();
  const config = join(scratch.path, "cordon.toml");
  writeFileSync(config, "max_running_execs = 1\nmax_queued_execs = 1\nmax_sandboxes = 1\n");
  await using daemon = await startDaemon({ args: ["--config", config] });
  const { execs, sandboxes } = daemon;
  const { sandbox } = await sandboxes.createSandbox({});
  expect(await refusalFrom(sandboxes.createSandbox({}))).toMatchObject({ code: "sandbox.capacity", retriable: true });

  const { exec } = await execs.startExec({ sandbox, argv: ["sleep", "60"] });
  const queued = execs.run({ sandbox, argv: ["true"] });
  const third = { sandbox, argv: ["true"], operationId: "third" };
  expect(await refusalFrom(execs.run(third))).toMatchObject({ code: "exec.capacity", retriable: true });
  await execs.signalExec({ exec, signal: Signal.KILL });
  expect((await queued).observation.exit.status.value).toBe(0);
  expect((await execs.run(third)).observation.exit.status.value).toBe(0);
});
