import { connect } from "node:net";
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { ExecService } from "../../gen/es/cordon/v1/exec_pb.js";

/** A stock Connect client, with default settings, on a Unix socket. */
export function execClient(socket) {
  const baseUrl = "http://localhost";
  const sessionManager = new Http2SessionManager(baseUrl, {}, { createConnection: () => connect(socket) });
  return createClient(ExecService, createGrpcTransport({ baseUrl, sessionManager }));
}

/** Reads that many bytes of a command's output as fast as it can, and insists on all of them. */
export async function streamZeros(execs, where, bytes, onChunk = () => {}) {
  let received = 0;
  const argv = ["head", "-c", String(bytes), "/dev/zero"];
  for await (const { event } of execs.exec({ ...where, argv, timeoutMs: 600_000n, cpuMillis: 600_000n })) {
    if (event.case !== "stdout") continue;
    received += event.value.data.length;
    onChunk();
  }
  if (received !== bytes) throw new Error(`${received} of ${bytes} bytes arrived`);
}
