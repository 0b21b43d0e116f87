// The baseline for streaming: the least that a Connect server can do to relay a child's output.
import { spawn } from "node:child_process";
import { createServer } from "node:http2";
import { connectNodeAdapter } from "@connectrpc/connect-node";
import { ExecService } from "../../gen/es/cordon/v1/exec_pb.js";

async function* exec({ argv: [program, ...args] }) {
  for await (const data of spawn(program, args).stdout) yield { event: { case: "stdout", value: { data } } };
}

const routes = (router) => router.rpc(ExecService.method.exec, exec);
createServer(connectNodeAdapter({ routes, acceptCompression: [] })).listen(process.argv[2], () => console.log("ready"));
process.stdin.on("end", () => process.exit()).resume();
