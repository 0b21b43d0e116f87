import { startDaemon } from "../../support/daemon.js";
import { execTrue, percentile, startHelper, timed } from "../measure.js";

export default async function* () {
  await using daemon = await startDaemon();
  const { execs, sandboxes } = daemon;
  const { sandbox } = await sandboxes.createSandbox({});
  const sample = async (times, count = 400) => {
    for (let call = 0; call < count; call++) times.push(await timed(() => execTrue(execs, { sandbox })));
  };
  const [idle, busy] = [[], []];
  await sample([], 1000);
  for (let round = 0; round < 3; round++) {
    await sample(idle);
    const { sandbox: loud } = await sandboxes.createSandbox({});
    await using _neighbour = await startHelper("loud-neighbour.ts", daemon.socket, loud);
    await sample(busy);
    await sandboxes.shutdownSandbox({ sandbox: loud, graceMs: 0 });
  }
  yield {
    work: "p99 of a small exec while another streams",
    unit: "ms",
    cordon: percentile(busy, 0.99),
    baseline: { name: "its p99 when idle", value: percentile(idle, 0.99) },
    target: { atMost: 5 },
  };
}
