import { accessSync, constants, lstatSync, mkdtempSync, readdirSync, realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { hasDeadOwner, ownerName } from "../confinement/cgroup/owner-name.js";
import type { Profile } from "../confinement/profile.js";
import { isWithin } from "../host/is-within.js";
import { readMounts } from "../host/mounts.js";
import { removeTree } from "../host/tree/remove-tree.js";

const PREFIX = "cordon-confine";

/** The places that can hold the init, those in memory first. Users often share /tmp, and seldom the others. */
function usablePlaces(): string[] {
  const mounts = readMounts();
  return [process.env.XDG_RUNTIME_DIR ?? "", "/dev/shm", tmpdir()].flatMap((candidate) => {
    try {
      accessSync(candidate, constants.R_OK | constants.W_OK);
      const place = realpathSync.native(candidate);
      return mounts.findLast(({ mountPoint }) => isWithin(place, mountPoint))?.flags.includes("noexec") ? [] : [place];
    } catch {
      return [];
    }
  });
}

async function sweep(place: string): Promise<void> {
  for (const name of readdirSync(place).filter((entry) => entry.startsWith(PREFIX))) {
    const path = join(place, name);
    const isOurs = lstatSync(path, { throwIfNoEntry: false })?.uid === process.geteuid?.();
    // Another run may be at it too, and the next one tries again.
    if (isOurs && hasDeadOwner(name.replace(/\.\w+$/, ""), PREFIX)) await removeTree(path).catch(() => {});
  }
}

/** A private directory for one run, out of its command's sight where it can be. Those of dead runs are removed. */
export async function makeScratch({ workspace, shares }: Profile): Promise<string> {
  const places = usablePlaces();
  const visible = [workspace, ...shares.map(({ host }) => host)];
  const place = places.find((candidate) => !visible.some((path) => isWithin(candidate, path))) ?? places[0];
  if (!place) throw new Error("no temporary directory can be written and run from; set TMPDIR to one that can");
  for (const each of places.slice(0, places.indexOf(place) + 1)) await sweep(each);
  return mkdtempSync(join(place, `${ownerName(PREFIX)}.`));
}
