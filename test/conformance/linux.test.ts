import { Backend } from "../../gen/es/cordon/v1/facts_pb.js";
import { conformance } from "./suite.js";

await conformance({ name: "as whoever runs the tests", backend: Backend.LINUX, expected: ["copy_share"] });
