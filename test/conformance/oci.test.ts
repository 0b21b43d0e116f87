import { afterAll, test } from "vitest";
import { Backend } from "../../gen/es/cordon/v1/facts_pb.js";
import { canRunImages, imageStore } from "../support/images.js";
import { conformance } from "./suite.js";

if (canRunImages) {
  const store = imageStore();
  afterAll(() => store[Symbol.dispose]());
  const candidate = { backend: Backend.OCI, image: store.add(), daemon: { env: store.env } };
  await conformance({
    name: "as whoever runs the tests",
    ...candidate,
    expected: ["copy_share"],
  });
} else {
  test.skip("oci, which takes runc, skopeo, umoci and busybox");
}
