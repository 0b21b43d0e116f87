import { spawn } from "node:child_process";
import { once } from "node:events";
import { Backend } from "../../../gen/es/cordon/v1/facts_pb.js";
import { collect } from "../../../src/confinement/command/collect.js";
import { MachineImage } from "../../../src/confinement/vm/machine-image.js";
import { Machines } from "../../../src/confinement/vm/machines.js";
import { VmCache } from "../../../src/confinement/vm/vm-cache.js";
import { VmEnclosure } from "../../../src/confinement/vm/vm-enclosure.js";
import { startDaemon } from "../../support/daemon.js";
import { preparedVm, testSite } from "../../support/prepared-vm.js";
import { machineOrder } from "../../support/root-guest.js";
import { execTrue, interleave, median, TRUE, timed } from "../measure.js";

const ROUNDS = 7;

/** The same kernel and size with no device, no module and no wall, up to the first byte that a program prints. */
async function bareBoot(image, { accelerator, cpus, memoryMib }) {
  const machine = `-M q35 -accel ${accelerator} -cpu max -smp ${cpus} -m ${memoryMib} -nodefaults -nic none -no-reboot`;
  const files = ["-kernel", image.kernelPath, "-initrd", image.initramfsPath];
  const append = ["-append", "console=ttyS0 loglevel=1 panic=-1 no_timer_check -- probe parent"];
  const qemu = spawn(image.qemu, [...`${machine} -display none -serial stdio`.split(" "), ...files, ...append]);
  const ended = once(qemu, "close");
  const ms = await timed(() => Promise.race([once(qemu.stdout, "data"), ended.then(() => Promise.reject("no boot"))]));
  qemu.kill();
  await ended;
  return ms;
}

export default async function* () {
  const { env, directory } = await preparedVm();
  await using site = await testSite();
  await using daemon = await startDaemon({ env });
  const { execs, sandboxes } = daemon;
  const image = new MachineImage(new VmCache(directory));
  const machines = new Machines(site);
  const order = machineOrder(site, image, { memoryBytes: 2 ** 31 });
  const { shape, profile } = order;

  // Each gives its own time, which leaves out the shutdown.
  const starts = {
    async restored() {
      let sandbox = "";
      const ms = await timed(async () => {
        ({ sandbox } = await sandboxes.createSandbox({ backend: Backend.VM }));
        await execTrue(execs, { sandbox });
      });
      await sandboxes.shutdownSandbox({ sandbox, graceMs: 0 });
      return ms;
    },
    async cold() {
      let enclosure = null;
      const ms = await timed(async () => {
        enclosure = await VmEnclosure.open(profile, await machines.boot(order));
        await collect(enclosure, { argv: [TRUE] }, {});
      });
      await enclosure.close();
      return ms;
    },
    bare: () => bareBoot(image, shape),
  };
  await starts.restored();
  const times = { restored: [], cold: [], bare: [] };
  for (let round = 0; round < ROUNDS; round++) {
    for (const [name, start] of Object.entries(starts)) times[name].push(await start());
  }
  const first = {
    work: `vm on ${shape.accelerator}, from create to first command`,
    unit: "ms",
    cordon: median(times.restored),
  };
  yield { ...first, baseline: { name: "a bare QEMU boot", value: median(times.bare) }, target: { atMost: 1.3 } };
  yield { ...first, baseline: { name: "a cold boot", value: median(times.cold) }, target: { atMost: 0.4 } };

  const { sandbox } = await sandboxes.createSandbox({ backend: Backend.VM });
  const { warm } = await interleave({ warm: () => execTrue(execs, { sandbox }) }, { rounds: 4, turn: 25 });
  yield { work: `true in a lasting vm sandbox on ${shape.accelerator}`, unit: "ms", cordon: median(warm) };
}
