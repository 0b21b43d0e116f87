import { once } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Http2ServerRequest, Http2ServerResponse } from "node:http2";
import { Code, ConnectError, type ContextValues } from "@connectrpc/connect";
import type { UniversalServerRequest, UniversalServerResponse } from "@connectrpc/connect/protocol";
import { parseTimeout } from "@connectrpc/connect/protocol-grpc";
import { deferred } from "../host/deferred.js";

export type HttpRequest = IncomingMessage | Http2ServerRequest;
export type HttpResponse = ServerResponse | Http2ServerResponse;

const MOST_TIMER_MS = 2 ** 31 - 1;
const DISCARD_MS = 2000;
const GONE = new ConnectError("the caller went away", Code.Canceled);

/**
 * One request and its response, in Connect's terms. Connect's own Node adapter throws on the `:authority` that some
 * clients send for a Unix socket, and waits for ever on a write to a stream that has closed.
 */
export class HttpExchange {
  readonly #gone = new AbortController();
  readonly #closing = deferred();
  /** Resolves once the response has been sent or the caller has gone. */
  readonly closed: Promise<void> = this.#closing.promise;
  readonly path: string;

  constructor(
    protected readonly request: HttpRequest,
    protected readonly response: HttpResponse,
  ) {
    this.path = request.url?.split("?", 1)[0] ?? "";
    response.once("close", () => this.close());
  }

  /** Whether nothing more of its handler's will be sent. */
  get isAbandoned(): boolean {
    return this.#gone.signal.aborted;
  }

  /** Takes note that the stream is no more. */
  close(): void {
    this.abandon();
    this.#closing.resolve();
  }

  /** Ends the call with no answer, as a lost connection would. */
  drop(): void {
    this.abandon();
    if ("stream" in this.request) this.request.stream.destroy(new Error("dropped"));
    else this.request.socket.destroy();
  }

  read(contextValues: ContextValues): UniversalServerRequest {
    const { httpVersion, method = "", url, headers } = this.request;
    const header = new Headers();
    for (const [name, value] of Object.entries(headers)) if (name[0] !== ":") header.set(name, String(value));
    // Connect's timer would overflow, and end the call at once.
    const { timeoutMs = 0 } = parseTimeout(header.get("grpc-timeout"), Number.POSITIVE_INFINITY);
    if (timeoutMs > MOST_TIMER_MS) header.delete("grpc-timeout");
    if (Number(header.get("connect-timeout-ms")) > MOST_TIMER_MS) header.delete("connect-timeout-ms");
    // Left whole when a handler stops reading, so that the refusal can still be sent.
    const body = this.request.iterator({ destroyOnReturn: false });
    return { httpVersion, method, url: `http://cordon${url}`, header, body, signal: this.#gone.signal, contextValues };
  }

  /** Asks the handler for a message only when the one before has been taken. */
  async write({ status, header, body, trailer }: UniversalServerResponse): Promise<void> {
    const response = this.response as ServerResponse;
    const { signal } = this.#gone;
    try {
      if (status !== 200) await this.discardBody();
      if (!signal.aborted) response.writeHead(status, Object.fromEntries(header ?? []));
      for await (const bytes of body ?? []) {
        if (signal.aborted) return;
        if (!response.write(bytes)) await once(response, "drain", { signal });
      }
      if (signal.aborted) return;
      if (trailer) response.addTrailers(Object.fromEntries(trailer));
      response.end();
      this.request.resume();
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  protected get signal(): AbortSignal {
    return this.#gone.signal;
  }

  protected abandon(reason = GONE): void {
    this.#gone.abort(reason);
  }

  /** curl answers an early error by cutting its upload short, which resets the stream before it has read why. */
  protected async discardBody(): Promise<void> {
    if (this.request.readableEnded) return;
    await once(this.request.resume(), "end", { signal: AbortSignal.timeout(DISCARD_MS) }).catch(() => {});
  }
}
