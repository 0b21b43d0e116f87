import { afterAll, test } from "vitest";
import { Backend } from "../../gen/es/cordon/v1/facts_pb.js";
import { canSwitchUser, ordinaryUser } from "../support/ordinary-user.js";
import { conformance } from "./suite.js";

if (canSwitchUser) {
  const user = await ordinaryUser();
  afterAll(() => user[Symbol.asyncDispose]());
  await conformance({ name: "as an ordinary user", backend: Backend.LINUX, daemon: user, expected: ["copy_share"] });
} else {
  test.skip("linux, as another user, which takes root and cgroup v1");
}
