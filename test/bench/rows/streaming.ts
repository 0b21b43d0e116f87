import { join } from "node:path";
import { startDaemon } from "../../support/daemon.js";
import { scratchDirectory } from "../../support/trees.js";
import { interleave, MIB, median, mibIn, startHelper } from "../measure.js";
import { execClient, streamZeros } from "../stream-zeros.js";

const SAMPLE_MIB = 256;

export default async function* () {
  await using directory = scratchDirectory();
  await using daemon = await startDaemon();
  const socket = join(directory.path, "bare.sock");
  await using _bare = await startHelper("bare-connect.ts", socket);
  const { workspace } = await daemon.workspaces.createWorkspace({});
  const [cordon, bare] = [daemon.socket, socket].map(execClient).map(
    (execs) =>
      (mib = SAMPLE_MIB) =>
        streamZeros(execs, { workspace }, mib * MIB),
  );

  const times = await interleave({ cordon, bare }, { rounds: 5 });
  const rate = (samples) => (SAMPLE_MIB * 1000) / median(samples);
  yield {
    work: "output streamed to a client",
    unit: "MiB/s",
    cordon: rate(times.cordon),
    baseline: { name: "bare Connect", value: rate(times.bare) },
    target: { atLeast: 0.85 },
  };
  await cordon(4096);
  const peak = mibIn(`/proc/${daemon.pid}/status`, "VmHWM");
  yield { work: "the daemon's peak memory while 4 GiB streams", unit: "MiB", cordon: peak, target: { atMost: 200 } };
}
