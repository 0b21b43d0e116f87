import { setImmediate as tick } from "node:timers/promises";
import { expect, test } from "vitest";
import { ExecQueue } from "../../src/exec/exec-queue.js";

function queueOf(maxRunningExecs: number, maxQueuedExecs: number) {
  const queue = new ExecQueue({ maxRunningExecs, maxQueuedExecs });
  const log: string[] = [];
  return {
    log,
    /** Each letter is one exec of the caller of that name. A capital in the log is one that was turned away. */
    async enter(names: string, share?) {
      for (const name of names) {
        queue.enter({ name }, new AbortController().signal, share).then(
          () => log.push(name),
          () => log.push(name.toUpperCase()),
        );
      }
      await tick();
    },
    async leave(names: string) {
      for (const name of names) queue.leave({ name });
      await tick();
    },
  };
}

test("a free turn goes to the caller with the fewest, however late it came", async () => {
  const { log, enter, leave } = queueOf(2, 10);
  await enter("aaaaaab");
  await leave("a");
  expect(log.join("")).toBe("aab");
});

test("callers with as many take turns", async () => {
  const { log, enter, leave } = queueOf(1, 10);
  await enter("aaabbb");
  await leave("ababa");
  expect(log.join("")).toBe("ababab");
});

test("a full queue turns away the caller that filled it, not the one that comes next", async () => {
  const { log, enter, leave } = queueOf(1, 3);
  await enter("aaaaa");
  await enter("b");
  await leave("a");
  expect(log.join("")).toBe("aAAb");
});

test("a caller at its own ceiling waits, or is refused, while others run", async () => {
  const { log, enter, leave } = queueOf(4, 10);
  await enter("aaa", { runningExecs: 1, queuedExecs: 1 });
  await enter("b");
  await leave("b");
  expect(log.join("")).toBe("aAb");
  await leave("a");
  expect(log.join("")).toBe("aAba");
});
