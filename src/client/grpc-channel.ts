import type { ClientHttp2Session, ClientHttp2Stream } from "node:http2";
import { connect } from "node:net";
import type { Interceptor, Transport } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { unreachable } from "./cordon-error.js";
import { type Endpoint, readPem } from "./endpoint.js";

const MIB = 1024 * 1024;
// The daemon keeps 4 MiB behind what it has sent. All that can be in flight must fit in that, or a reconnect loses bytes.
const STREAM_WINDOW = 2 * MIB;
const CONNECTION_WINDOW = 16 * MIB;
// A unary answer can hold the largest record of both streams.
const MAX_REPLY_BYTES = 160 * MIB;
const GREETING_TIMEOUT_MS = 10_000;

/** One HTTP/2 connection to a daemon, opened on demand and again after it drops. Idle, it keeps no process alive. */
export class GrpcChannel extends Http2SessionManager {
  readonly transport: Transport;
  /** The socket or URL, for messages. */
  readonly place: string;
  /** Whether a daemon has ever answered here. Until one has, a failure is a wrong address and not worth a retry. */
  reached = false;
  #session: ClientHttp2Session | undefined;

  constructor({ socket, url = "http://localhost", token, caFile, certFile, keyFile }: Endpoint) {
    // A network can go quiet without closing; a Unix socket cannot.
    super(url, socket ? {} : { pingIntervalMs: 10_000, pingTimeoutMs: 10_000 }, {
      settings: { initialWindowSize: STREAM_WINDOW, maxFrameSize: MIB },
      // In megabytes. Node's default of 10 would reset new streams once five readers pause.
      maxSessionMemory: 1024,
      ca: readPem(caFile, "ca_file"),
      cert: readPem(certFile, "cert_file"),
      key: readPem(keyFile, "key_file"),
      ...(socket && { createConnection: () => connect({ path: socket }) }),
    });
    this.place = socket ?? url;
    this.transport = createGrpcTransport({
      baseUrl: url,
      sessionManager: this,
      acceptCompression: [],
      readMaxBytes: MAX_REPLY_BYTES,
      interceptors: token ? [bearer(token)] : [],
    });
  }

  override async request(...call: Parameters<Http2SessionManager["request"]>): Promise<ClientHttp2Stream> {
    const stream = await super.request(...call);
    if (stream.session && stream.session !== this.#session) this.#adopt(stream.session as ClientHttp2Session);
    return stream;
  }

  #adopt(session: ClientHttp2Session): void {
    this.#session = session;
    session.setLocalWindowSize(CONNECTION_WINDOW);
    const silence = setTimeout(
      () => session.destroy(unreachable(`${this.place} accepted the connection and then said nothing`)),
      GREETING_TIMEOUT_MS,
    ).unref();
    session.once("close", () => clearTimeout(silence));
    session.once("remoteSettings", () => {
      this.reached = true;
      clearTimeout(silence);
    });
  }
}

function bearer(token: string): Interceptor {
  return (next) => (request) => {
    request.header.set("authorization", `Bearer ${token}`);
    return next(request);
  };
}
