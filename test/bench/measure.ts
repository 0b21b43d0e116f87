import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

export const MIB = 1024 * 1024;
export const TRUE = "/usr/bin/true";

export const percentile = (samples, share) => samples.toSorted((a, b) => a - b)[Math.ceil(samples.length * share) - 1];
export const median = (samples) => percentile(samples, 0.5);

export async function timed(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/**
 * Gives each contender's times in milliseconds. They take turns of `turn` calls each, so that a change in the
 * machine's load hits all alike. `restMs` between turns keeps one's background work out of the next one's time.
 */
export async function interleave(contenders, { rounds, turn = 1, gapMs = 0, restMs = 100, warmUpRounds = 1 }) {
  const times = Object.fromEntries(Object.keys(contenders).map((name) => [name, []]));
  for (let round = -warmUpRounds; round < rounds; round++) {
    for (const [name, work] of Object.entries(contenders)) {
      for (let call = 0; call < turn; call++) {
        const ms = await timed(work);
        if (round >= 0) times[name].push(ms);
        if (gapMs) await sleep(gapMs);
      }
      await sleep(restMs);
    }
  }
  return times;
}

/** Runs a program with its output piped, as a caller who wants that output would, and insists on success. */
export async function succeed(program, args, options = {}) {
  const child = spawn(program, args, { stdio: ["ignore", "pipe", "pipe"], ...options });
  let said = "";
  child.stdout.resume();
  child.stderr.on("data", (text) => {
    said += text;
  });
  const [status] = await once(child, "close");
  if (status !== 0) throw new Error(`${program} exited with ${status}: ${said}`);
}

/** Streams `true` through the daemon, and insists on success. */
export async function execTrue(execs, where) {
  let code = null;
  for await (const { event } of execs.exec({ ...where, argv: [TRUE] })) {
    if (event.case === "exit") code = event.value.exit.status.value;
  }
  if (code !== 0) throw new Error(`${TRUE} gave ${code}`);
}

/** A field of /proc/PID/status or /proc/meminfo, in MiB. */
export const mibIn = (file, field) =>
  Number(new RegExp(`^${field}:\\s+(\\d+)`, "m").exec(readFileSync(file, "utf8"))[1]) / 1024;

/** Starts a module of this folder in a process of its own, which ends when its stdin does. */
export async function startHelper(name, ...args) {
  const path = new URL(name, import.meta.url).pathname;
  const child = spawn(process.execPath, ["--import", "tsx", path, ...args], { stdio: ["pipe", "pipe", "inherit"] });
  await once(child.stdout, "data");
  return {
    async [Symbol.asyncDispose]() {
      child.stdin.end();
      if (child.exitCode === null) await once(child, "exit");
    },
  };
}
