import { chownSync, mkdirSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { Duplex } from "node:stream";
import { Backend } from "../../gen/es/cordon/v1/facts_pb.js";
import { ShareMode } from "../../gen/es/cordon/v1/sandbox_pb.js";
import { Command } from "../../src/confinement/command/command.js";
import { furnish } from "../../src/confinement/vm/furnish.js";
import { GuestGroup } from "../../src/confinement/vm/guest-group.js";
import { BOOT } from "../../src/confinement/vm/initramfs.js";
import { MachineImage } from "../../src/confinement/vm/machine-image.js";
import { Machines } from "../../src/confinement/vm/machines.js";
import { readModules } from "../../src/confinement/vm/prepare/read-modules.js";
import { shapeFor } from "../../src/confinement/vm/shape.js";
import { nameFor, VmCache } from "../../src/confinement/vm/vm-cache.js";
import { VmEnclosure } from "../../src/confinement/vm/vm-enclosure.js";
import { packagePath } from "../../src/host/installation.js";
import { sandboxIdentity } from "../../src/host/sandbox-identity.js";
import { preparedVm, testSite } from "../support/prepared-vm.js";

export const CGROUPS = "/sys/fs/cgroup";
export const CORDON = "/opt/node /opt/cordon/dist/cordon.js";
const WINDOW = 1 << 20;

// The hierarchy is mounted as systemd mounts it.
const SET_UP = `
  mount -t tmpfs -o mode=755 run /run
  mount -t sysfs sys /sys
  mount -t cgroup2 -o nsdelegate cgroup ${CGROUPS}
  echo +cpu >${CGROUPS}/cgroup.subtree_control
  install -d -o 1000 -g 1000 -m 700 /run/user/1000`;

/** The distribution's kernel as `vm` runs it, with the overlay that Cordon's own shares need. */
async function imageWithOverlay() {
  const { directory, modules } = await preparedVm();
  const cache = new VmCache(directory);
  const manifest = cache.manifest();
  for (const [name, bytes] of await readModules(modules, ["overlay"])) {
    const file = nameFor("module", bytes);
    await cache.put(file, bytes);
    manifest.modules.push({ name: `${name}.ko`, file });
  }
  return new MachineImage(cache, manifest);
}

/** A second host, with cgroup v2 alone and the built package: a `vm` guest in which commands stay root. */
export async function guestHost() {
  const image = await imageWithOverlay();
  const site = await testSite();
  const [workspace, empty] = ["workspace", "empty"].map((name) => join(site.scratch, name));
  for (const path of [workspace, empty]) mkdirSync(path);
  chownSync(workspace, sandboxIdentity().uid, sandboxIdentity().gid);
  const shares = [
    [empty, "/sys"],
    [process.execPath, "/opt/node"],
    ...["dist", "node_modules", "package.json"].map((name) => [packagePath(name), `/opt/cordon/${name}`]),
  ].map(([host, guest]) => ({ host: realpathSync(host), guest, mode: ShareMode.RO }));
  const profile = { backend: Backend.VM, workspace, workspaceIsPrivate: true, shares, limits: {}, lasting: true };
  const shape = shapeFor({ memoryBytes: 2 ** 31 }, image.manifest.accelerator);
  const qemu = await new Machines(site).restore({ image, shape, profile, name: "host" });
  // Without mounts of their own, the shares are seen through the system's, which is cached.
  await furnish(qemu.machine, profile, []);
  await qemu.machine.setUser({ uid: 0, gid: 0 });
  const whole = await new GuestGroup(qemu.machine, BOOT.groups, qemu.jail.whole).create("tests", {});
  const enclosure = new VmEnclosure(profile, qemu, whole);

  /** `group` makes it the ordinary user's, in that cgroup. */
  const start = async (script, { group, env = {}, onStdout } = {}) => {
    const command = await Command.hold(enclosure, { stdin: Boolean(onStdout) });
    const said = { stdout: "", stderr: "" };
    command.process.onOutput = (stream, bytes) => {
      if (onStdout && stream === "stdout") onStdout(Buffer.from(bytes));
      else said[stream] += bytes;
      command.process.grant(stream, bytes.length);
    };
    for (const stream of ["stdout", "stderr"]) command.process.grant(stream, WINDOW);
    const asUser = `echo $$ >${group}/cgroup.procs; exec setpriv --reuid 1000 --regid 1000 --clear-groups "$@"`;
    const argv = [...(group ? ["sh", "-ec", asUser, "sh"] : []), "sh", "-ec", script];
    await command.release({ argv, cwd: "/tmp", env: { PATH: "/usr/bin:/usr/sbin:/bin:/sbin", ...env } }, {});
    const done = command.ended.then(({ exit }) => ({ ...said, status: exit?.status.value }));
    return { said, done, process: command.process };
  };
  const run = async (script, options?) => (await start(script, options)).done;
  const sh = async (script, options?) => {
    const { status, stdout, stderr } = await run(script, options);
    if (status !== 0) throw new Error(`${script}\ngave ${status}: ${stderr}`);
    return stdout;
  };
  await sh(SET_UP);

  return {
    start,
    run,
    /** Its stdout, if it succeeds. */
    sh,

    /** Hands a new group to the user as systemd does. Its child `shell` is a place for the user's processes. */
    async delegate(name, { shell = true } = {}) {
      const root = `${CGROUPS}/${name}`;
      await sh(`mkdir ${root}; cd ${root}; chown 1000:1000 . cgroup.procs cgroup.threads cgroup.subtree_control
        ${shell ? "mkdir shell; chown -R 1000:1000 shell" : ""}`);
      return root;
    },

    /** The groups beneath `root`, with the numbers in their names left out. */
    groups: async (root) =>
      (await sh(`find ${root} -mindepth 1 -type d -printf '%P\\n' | sort`)).replace(/-\d+-\d+/g, "").match(/.+/g) ?? [],

    /** A connection to a Unix socket in the guest. */
    connect(path) {
      const relay = start(`exec socat - UNIX-CONNECT:${path}`, { onStdout: (bytes) => socket.push(bytes) });
      const socket = new Duplex({
        read() {},
        write: (bytes, _, done) => void relay.then(({ process }) => process.input.write(bytes)).then(() => done(), done),
      });
      void relay.then(({ done }) => done).then(() => socket.destroy());
      return socket;
    },

    async [Symbol.asyncDispose]() {
      await enclosure.close();
      await site[Symbol.asyncDispose]();
    },
  };
}
