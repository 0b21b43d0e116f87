import { afterAll, expect, test } from "vitest";
import { SLOWLY } from "./guest-daemon.js";
import { CORDON, guestHost } from "./guest-host.js";

const host = await guestHost();
afterAll(() => host[Symbol.asyncDispose]());

const root = await host.delegate("oci");
const env = { CORDON_CONFINE_CGROUP_ROOT: root, CORDON_IMAGE_DIR: "/tmp/images" };
const user = { group: `${root}/shell`, env };
// The guest's /etc lacks the policy file that skopeo's package installs.
const BUILD = `mkdir -p .config/containers files/bin runc crun shared
  echo '{"default":[{"type":"insecureAcceptAnything"}]}' >.config/containers/policy.json
  echo shown >shared/file; cp "$(command -v busybox)" files/bin/sh
  umoci init --layout app; umoci new --image app:1; umoci insert --rootless --image app:1 files / >&2
  exec ${CORDON} image import ./app`;
const image = (await host.sh(BUILD, user)).trim();

// crun refuses a host that has controllers on both cgroup versions, so this is where it is tested.
test.for(["runc", "crun"])("%s runs an image for an ordinary user, in Cordon's groups alone", async (runtime) => {
  const script = "id -u; cat /tmp/shared/file; touch /new /dev/new /tmp/shared/new 2>&1 | wc -l; touch began";
  const flags = `--dir ${runtime} --ro /tmp/shared --backend oci --image ${image}`;
  const running = await host.start(
    `exec ${CORDON} confine run ${flags} -- sh -c '${script}; until [ -e seen ]; do sleep 0.2; done'`,
    { ...user, env: { ...env, CORDON_OCI_RUNTIME: runtime } },
  );
  const hasBegun = async () => !running.process.isLive || (await host.run(`test -e ${runtime}/began`)).status === 0;
  await expect.poll(hasBegun, SLOWLY).toBe(true);
  expect(await host.groups(root), running.said.stderr).toEqual(["confine", "confine/run", "shell"]);
  expect(await host.sh(`cat ${root}/confine-*/run/cgroup.procs`)).toMatch(/^\d+\n/);
  await host.sh(`touch ${runtime}/seen`);
  expect(await running.done).toEqual({ status: 0, stdout: "1000\nshown\n3\n", stderr: "" });
  expect(await host.groups(root)).toEqual(["shell"]);
});
