import { afterAll, test } from "vitest";
import { Backend } from "../../gen/es/cordon/v1/facts_pb.js";
import { canRunImages, imageStore } from "../support/images.js";
import { canSwitchUser, ordinaryUser } from "../support/ordinary-user.js";
import { conformance } from "./suite.js";

if (canRunImages && canSwitchUser) {
  const user = await ordinaryUser();
  const store = imageStore(user);
  afterAll(() => {
    store[Symbol.dispose]();
    return user[Symbol.asyncDispose]();
  });
  const candidate = {
    backend: Backend.OCI,
    image: store.add(),
    daemon: { ...user, env: { ...user.env, ...store.env } },
  };
  await conformance({ name: "as an ordinary user", ...candidate, expected: ["copy_share"] });
} else {
  test.skip("oci, as another user, which takes root and cgroup v1");
}
