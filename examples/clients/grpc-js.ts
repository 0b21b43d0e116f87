// Streams a command, sends it input, and reads a refusal's code, with @grpc/grpc-js. Run: npx tsx grpc-js.ts
import { readFileSync } from "node:fs";
import { credentials, Metadata, type ServiceError } from "@grpc/grpc-js";
import { type ExecEvent, ExecRequest, ExecServiceClient } from "cordon/grpc-js/exec";
import { CloseInputRequest, SessionServiceClient, WriteInputRequest } from "cordon/grpc-js/session";
import {
  CreateWorkspaceRequest,
  type CreateWorkspaceResponse,
  DestroyWorkspaceRequest,
  WorkspaceServiceClient,
} from "cordon/grpc-js/workspace";

const { CORDON_SOCKET, CORDON_URL = "", CORDON_TOKEN, CORDON_CA_FILE } = process.env;
const address = CORDON_SOCKET ? `unix:${CORDON_SOCKET}` : new URL(CORDON_URL).host;
const security = CORDON_SOCKET
  ? credentials.createInsecure()
  : credentials.createSsl(CORDON_CA_FILE ? readFileSync(CORDON_CA_FILE) : null);
const auth = new Metadata();
if (!CORDON_SOCKET) auth.set("authorization", `Bearer ${CORDON_TOKEN}`);

const workspaces = new WorkspaceServiceClient(address, security);
const execs = new ExecServiceClient(address, security);
const sessions = new SessionServiceClient(address, security);

function unary<Response>(call: (done: (error: ServiceError | null, response: Response) => void) => void) {
  return new Promise<Response>((resolve, reject) =>
    call((error, response) => (error ? reject(error) : resolve(response))),
  );
}

// The lease removes the workspace if this program dies first.
const { workspace } = await unary<CreateWorkspaceResponse>((done) =>
  workspaces.createWorkspace(CreateWorkspaceRequest.fromPartial({ leaseTtlMs: 60_000 }), auth, done),
);

const events: AsyncIterable<ExecEvent> = execs.exec(
  ExecRequest.fromPartial({ workspace, argv: ["sort"], stdin: true }),
  auth,
);
for await (const { started, stdout, stderr, exit: record } of events) {
  if (started) {
    const [session, input] = [started.id, { data: Buffer.from("pear\napple\n") }];
    await unary((done) => sessions.writeInput(WriteInputRequest.fromPartial({ session, input }), auth, done));
    await unary((done) => sessions.closeInput(CloseInputRequest.fromPartial({ session }), auth, done));
  }
  if (stdout) process.stdout.write(stdout.data);
  if (stderr) process.stderr.write(stderr.data);
  if (record?.exit) {
    const { code, signal } = record.exit;
    console.log(code === undefined ? `exit signal: ${signal}` : `exit code: ${code}`);
  }
}

await unary((done) => execs.run(ExecRequest.fromPartial({ workspace, argv: ["no-such-program"] }), auth, done)).catch(
  (error: ServiceError) => console.log(`refused: ${error.metadata.get("cordon-code")}`),
);

await unary((done) => workspaces.destroyWorkspace(DestroyWorkspaceRequest.fromPartial({ workspace }), auth, done));
for (const client of [workspaces, execs, sessions]) client.close();
