// Compiled and run in a project that has installed the package.
import { cordon, type ExecResult } from "cordon";
import { ExecService } from "cordon/connect/exec";
import { ExecRequest } from "cordon/grpc-js/exec";

const { argv } = ExecRequest.fromPartial({ argv: ["hi"] });
const result: ExecResult = await cordon.run("echo", argv);
// @ts-expect-error: without the package's types this would pass.
result.stdout satisfies number;
console.log(result.stdout, ExecService.typeName);
