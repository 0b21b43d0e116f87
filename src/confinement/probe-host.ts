import { mkdtemp, realpath } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Capability } from "../../gen/es/cordon/v1/facts_pb.js";
import { requireNativeParts } from "../host/installation.js";
import { removeTree } from "../host/tree/remove-tree.js";
import { confiningAdapters } from "./adapters.js";
import { ownGroup } from "./cgroup/owned-group.js";
import { LocalAdapter } from "./local/local-adapter.js";
import { Obstacle } from "./obstacle.js";

/** What a daemon started here and now would find, and last what an unconfined run would. */
export async function probeHost(): Promise<Capability[]> {
  requireNativeParts();
  const scratch = await realpath(await mkdtemp(join(tmpdir(), "cordon-doctor-")));
  const owned = await ownGroup("cordon", "CORDON_CGROUP_ROOT");
  try {
    const group = owned instanceof Obstacle ? owned : owned.group;
    const adapters = [...confiningAdapters({ group, scratch }), new LocalAdapter()];
    return await Promise.all(adapters.map((adapter) => adapter.probe()));
  } finally {
    if (!(owned instanceof Obstacle)) await owned.release();
    await removeTree(scratch);
  }
}
