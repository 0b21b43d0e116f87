import { Code, ConnectError, type ConnectRouter, createConnectRouter, createContextValues } from "@connectrpc/connect";
import type { UniversalHandler } from "@connectrpc/connect/protocol";
import { compressionGzip } from "@connectrpc/connect-node";
import type { ControlPlane } from "../ledger/control-plane.js";
import { rpcName } from "../ledger/request-digest.js";
import type { Caller } from "../store/caller.js";
import { callerKey } from "./caller-of.js";
import { HttpExchange, type HttpRequest, type HttpResponse } from "./http-exchange.js";
import { jsonError, nameEarlyError } from "./name-early-error.js";
import { refusalInterceptor } from "./refusal-interceptor.js";
import { unreadableRequest } from "./unreadable-request.js";

/** A misspelt limit must not be ignored, nor an argument in another encoding silently changed. */
const STRICT_JSON = { ignoreUnknownFields: false, textDecoder: new TextDecoder("utf-8", { fatal: true }) };

/** Serves every RPC over gRPC and Connect, for any listener. */
export class RpcHandler {
  readonly #byPath: Map<string, UniversalHandler>;
  readonly #open = new Set<Promise<void>>();

  constructor(
    private readonly plane: ControlPlane,
    routes: (router: ConnectRouter) => void,
  ) {
    const router = createConnectRouter({
      grpcWeb: false,
      readMaxBytes: plane.settings.maxRequestBytes,
      // Requests may be compressed. Responses never are: gzip is ten times slower than the socket.
      acceptCompression: [compressionGzip],
      compressMinBytes: Number.POSITIVE_INFINITY,
      jsonOptions: STRICT_JSON,
      interceptors: [refusalInterceptor(plane)],
    });
    routes(router);
    this.#byPath = new Map(router.handlers.map((handler) => [handler.requestPath, handler]));
  }

  handle(caller: Caller, request: HttpRequest, response: HttpResponse): void {
    const exchange = new HttpExchange(request, response);
    this.#open.add(exchange.closed);
    void exchange.closed.then(() => this.#open.delete(exchange.closed));
    this.#answer(caller, request.url?.split("?", 1)[0] ?? "", exchange).catch((error: unknown) => {
      this.plane.log.warn({ err: error }, "dropped a call");
      response.destroy();
    });
  }

  /** Resolves when the calls that are open now have been answered. */
  async settled(): Promise<void> {
    await Promise.all(this.#open);
  }

  async #answer(caller: Caller, path: string, exchange: HttpExchange): Promise<void> {
    const handler = this.#byPath.get(path);
    if (!handler) {
      const message = "there is no such RPC; a path looks like /cordon.v1.ExecService/Run";
      return exchange.write(jsonError(new ConnectError(message, Code.Unimplemented), 404));
    }
    const response = await handler(exchange.read(createContextValues().set(callerKey, caller)));
    const named = await nameEarlyError(
      response,
      (error) => unreadableRequest(error, handler.method.input, this.plane.settings.maxRequestBytes),
      (refusal) => this.plane.refusals.record({ caller, operationId: "" }, rpcName(handler.method), refusal),
    );
    return exchange.write(named);
  }
}
