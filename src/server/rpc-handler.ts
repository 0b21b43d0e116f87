import type { DescMethod } from "@bufbuild/protobuf";
import { Code, ConnectError, type ConnectRouter, createConnectRouter, createContextValues } from "@connectrpc/connect";
import type { UniversalHandler, UniversalServerResponse } from "@connectrpc/connect/protocol";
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
  /** What is served beside the RPCs, by path. */
  readonly pages = new Map<string, () => Promise<UniversalServerResponse>>();
  /** Told how long each call took. */
  observe: ((method: DescMethod, seconds: number) => void) | undefined;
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

  get openCalls(): number {
    return this.#open.size;
  }

  methodAt(path: string): DescMethod | undefined {
    return this.#byPath.get(path)?.method;
  }

  handle(caller: Caller, request: HttpRequest, response: HttpResponse): void {
    this.serve(caller, new HttpExchange(request, response));
  }

  /** Only a health check has no caller. */
  serve(caller: Caller | undefined, exchange: HttpExchange): void {
    const began = performance.now();
    this.#open.add(exchange.closed);
    void exchange.closed.then(() => {
      this.#open.delete(exchange.closed);
      const method = this.methodAt(exchange.path);
      if (method) this.observe?.(method, (performance.now() - began) / 1000);
    });
    this.#answer(caller, exchange).catch((error: unknown) => {
      this.plane.log.warn({ err: error }, "dropped a call");
      exchange.drop();
    });
  }

  /** Resolves when the calls that are open now have been answered. */
  async settled(): Promise<void> {
    await Promise.all(this.#open);
  }

  async #answer(caller: Caller | undefined, exchange: HttpExchange): Promise<void> {
    const handler = this.#byPath.get(exchange.path);
    if (!handler) {
      const page = this.pages.get(exchange.path);
      if (page) return exchange.write(await page());
      const message = "there is no such RPC; a path looks like /cordon.v1.ExecService/Run";
      return exchange.write(jsonError(new ConnectError(message, Code.Unimplemented), 404));
    }
    const response = await handler(exchange.read(createContextValues().set(callerKey, caller)));
    const named = await nameEarlyError(
      response,
      (error) => unreadableRequest(error, handler.method.input, this.plane.settings.maxRequestBytes),
      (refusal) => caller && this.plane.refusals.record({ caller, operationId: "" }, rpcName(handler.method), refusal),
    );
    return exchange.write(named);
  }
}
