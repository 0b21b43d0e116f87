import { ShareMode } from "../../../gen/es/cordon/v1/sandbox_pb.js";
import { launcherArgv } from "../launch/launch.js";
import { GUEST_HOSTNAME, GUEST_USER, type Profile, WORKSPACE_PATH } from "../profile.js";
import { isRoot, type Staging } from "../share/staging.js";
import type { SystemView } from "./system-view.js";

export interface Bubblewrap {
  path: string;
  /** Whether it knows `--size`, which came in 0.7. */
  sizesTmpfs: boolean;
}

const NAMESPACES = ["user", "pid", "net", "ipc", "uts", "cgroup"].map((name) => `--unshare-${name}`);

/** Where a command may open files for writing, once Landlock applies. */
export function writablePaths({ shares }: Profile): string[] {
  const shared = shares.filter(({ mode }) => mode !== ShareMode.RO).map(({ guest }) => guest);
  return [WORKSPACE_PATH, "/tmp", "/dev", "/proc", ...shared];
}

/** Files in memory outlast the exec that wrote them, so in a lasting sandbox they must leave room for later execs. */
function memoryFilesystems({ lasting, limits: { memoryBytes } }: Profile, { sizesTmpfs }: Bubblewrap): string[] {
  const size = (fraction: number): string[] =>
    lasting && memoryBytes && sizesTmpfs ? ["--size", String(Math.floor(memoryBytes * fraction))] : [];
  return [
    ...size(1 / 2),
    "--perms",
    "1777",
    "--tmpfs",
    "/tmp",
    ...size(1 / 4),
    "--perms",
    "1777",
    "--tmpfs",
    "/dev/shm",
  ];
}

/** The command line of one sandbox. No part of a command is on it: that travels over the channel. */
export function renderLaunch(profile: Profile, bubblewrap: Bubblewrap, view: SystemView, staging: Staging): string[] {
  // An ordinary user reaches their own directories as they are, and so needs no launcher until there are shares.
  const staged = isRoot() || profile.shares.length > 0;
  const system = view.render(staged ? staging.add(view.etc, "etc") : view.etc, profile.shares);
  const mounts = staged ? staging.mounts : [{ source: profile.workspace, guest: WORKSPACE_PATH, writable: true }];
  const argv = [
    bubblewrap.path,
    ...NAMESPACES,
    ...["--uid", String(GUEST_USER.uid), "--gid", String(GUEST_USER.gid), "--hostname", GUEST_HOSTNAME],
    ...["--cap-drop", "ALL", "--new-session", "--as-pid-1"],
    ...system.args,
    ...memoryFilesystems(profile, bubblewrap),
    ...mounts.flatMap(({ source, guest, writable }) => [writable ? "--bind" : "--ro-bind", source, guest]),
    ...["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/", "--", system.init],
  ];
  return staged ? launcherArgv(staging.steps, argv) : argv;
}
