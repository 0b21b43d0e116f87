import { Backend } from "../../gen/es/cordon/v1/facts_pb.js";
import { preparedVm } from "../support/prepared-vm.js";
import { conformance } from "./suite.js";

await conformance({
  name: "as whoever runs the tests",
  backend: Backend.VM,
  daemon: { env: (await preparedVm()).env },
  expected: ["own_kernel", "vm_accelerator", "copy_share", "share_sockets_closed"],
});
