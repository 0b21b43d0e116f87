import { chownSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { Backend } from "../../gen/es/cordon/v1/facts_pb.js";
import { ownGroup } from "../../src/confinement/cgroup/owned-group.js";
import { sandboxIdentity } from "../../src/host/sandbox-identity.js";
import { scratchDirectory } from "./trees.js";

/** What an adapter needs to be used in the test's own process, and a profile on an empty workspace. */
export async function testSite() {
  const scratch = scratchDirectory();
  const owned = await ownGroup("cordon-test", "CORDON_TEST_CGROUP_ROOT");
  if (owned instanceof Error) throw owned;
  const workspace = join(scratch.path, "workspace");
  mkdirSync(workspace);
  chownSync(workspace, sandboxIdentity().uid, sandboxIdentity().gid);
  return {
    site: { group: owned.group, scratch: scratch.path },
    profile: { backend: Backend.LINUX, workspace, workspaceIsPrivate: true, shares: [], limits: {}, lasting: false },
    async close() {
      await owned.release();
      await scratch[Symbol.asyncDispose]();
    },
  };
}
