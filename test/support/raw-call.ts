import { execFile } from "node:child_process";
import { once } from "node:events";
import { type ClientHttp2Session, connect as connectHttp2, type OutgoingHttpHeaders } from "node:http2";
import { connect } from "node:net";
import { promisify } from "node:util";

export function http2Session(socket: string): ClientHttp2Session {
  return connectHttp2("http://localhost", { createConnection: () => connect(socket) });
}

export function grpcFrame(message: Uint8Array, compressed = false): Buffer {
  const prefix = Buffer.alloc(5, Number(compressed));
  prefix.writeUInt32BE(message.length, 1);
  return Buffer.concat([prefix, message]);
}

/** Sends `body` as it is to a gRPC method such as `ExecService/Run`. `fields` has both the headers and the trailers. */
export async function rawGrpc(socket: string, rpc: string, body: Uint8Array, headers: OutgoingHttpHeaders = {}) {
  const session = http2Session(socket);
  const stream = session.request({
    ":method": "POST",
    ":path": `/cordon.v1.${rpc}`,
    "content-type": "application/grpc",
    ...headers,
  });
  const fields: Record<string, string> = {};
  const chunks: Buffer[] = [];
  for (const event of ["response", "trailers"]) stream.on(event, (received) => Object.assign(fields, received));
  stream.on("data", (chunk) => chunks.push(chunk)).end(body);
  await once(stream, "end");
  session.destroy();
  return { fields, body: Buffer.concat(chunks) };
}

/** Posts JSON with the real curl. */
export async function curl(
  socket: string,
  rpc: string,
  body: string | Uint8Array,
  flags: string[] = [],
  type = "application/json",
) {
  const call = promisify(execFile)("curl", [
    ...["-sS", "--noproxy", "*", "--unix-socket", socket, "-H", `Content-Type: ${type}`, "--data-binary", "@-"],
    ...["-w", "\n%{http_code} %header{cordon-code}", ...flags, `http://localhost/cordon.v1.${rpc}`],
  ]);
  call.child.stdin?.end(body);
  const [json = "", status, code] = (await call).stdout.split(/\n(\d+) /);
  return { status: Number(status), code, json: JSON.parse(json) };
}
