import { setTimeout as sleep } from "node:timers/promises";
import { startDaemon } from "../../support/daemon.js";
import { execTrue, interleave, median, mibIn } from "../measure.js";

const COUNT = 500;

/** All memory of the machine that is not page cache, so the kernel's and the daemon's shares count too. */
const used = () =>
  ["AnonPages", "Shmem", "Slab", "KernelStack", "PageTables", "Percpu", "VmallocUsed"]
    .map((field) => mibIn("/proc/meminfo", field))
    .reduce((sum, mib) => sum + mib);

export default async function* () {
  await using crowded = await startDaemon();
  await using alone = await startDaemon();
  const execIn = async ({ sandboxes, execs }) => {
    const { sandbox } = await sandboxes.createSandbox({});
    const exec = () => execTrue(execs, { sandbox });
    await exec();
    return exec;
  };
  const contenders = { crowded: await execIn(crowded), alone: await execIn(alone) };

  await sleep(2000);
  const before = used();
  for (let count = 1; count < COUNT; count++) await execIn(crowded);
  await sleep(2000);
  const each = (used() - before) / (COUNT - 1);
  yield { work: `memory of each of ${COUNT} idle sandboxes`, unit: "MiB", cordon: each, target: { atMost: 4 } };

  const times = await interleave(contenders, { rounds: 8, turn: 100, warmUpRounds: 10 });
  yield {
    work: `true beside ${COUNT} idle sandboxes`,
    unit: "ms",
    cordon: median(times.crowded),
    baseline: { name: "with one sandbox", value: median(times.alone) },
    target: { atMost: 1.2 },
  };
}
