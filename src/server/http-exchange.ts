import { once } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Http2ServerRequest, Http2ServerResponse } from "node:http2";
import { Code, ConnectError, type ContextValues } from "@connectrpc/connect";
import type { UniversalServerRequest, UniversalServerResponse } from "@connectrpc/connect/protocol";

export type HttpRequest = IncomingMessage | Http2ServerRequest;
export type HttpResponse = ServerResponse | Http2ServerResponse;

const DISCARD_MS = 2000;
const GONE = new ConnectError("the caller went away", Code.Canceled);

/**
 * One request and its response, in Connect's terms. Connect's own Node adapter throws on the `:authority` that some
 * clients send for a Unix socket, and waits for ever on a write to a stream that has closed.
 */
export class HttpExchange {
  /** Resolves once the response has been sent or the caller has gone. */
  readonly closed: Promise<void>;
  readonly #gone = new AbortController();

  constructor(
    private readonly request: HttpRequest,
    private readonly response: HttpResponse,
  ) {
    this.closed = new Promise((resolve) => {
      response.once("close", () => {
        this.#gone.abort(GONE);
        resolve();
      });
    });
  }

  read(contextValues: ContextValues): UniversalServerRequest {
    const { httpVersion, method = "", url, headers } = this.request;
    const header = new Headers();
    for (const [name, value] of Object.entries(headers)) if (name[0] !== ":") header.set(name, String(value));
    // Left whole when a handler stops reading, so that the refusal can still be sent.
    const body = this.request.iterator({ destroyOnReturn: false });
    return { httpVersion, method, url: `http://cordon${url}`, header, body, signal: this.#gone.signal, contextValues };
  }

  /** Asks the handler for a message only when the one before has been taken. */
  async write({ status, header, body, trailer }: UniversalServerResponse): Promise<void> {
    const response = this.response as ServerResponse;
    const { signal } = this.#gone;
    try {
      if (status !== 200) await this.#discardBody();
      response.writeHead(status, Object.fromEntries(header ?? []));
      for await (const bytes of body ?? []) {
        if (signal.aborted) return;
        if (!response.write(bytes)) await once(response, "drain", { signal });
      }
      if (trailer) response.addTrailers(Object.fromEntries(trailer));
      response.end();
      this.request.resume();
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  /** curl answers an early error by cutting its upload short, which resets the stream before it has read why. */
  async #discardBody(): Promise<void> {
    if (this.request.readableEnded) return;
    await once(this.request.resume(), "end", { signal: AbortSignal.timeout(DISCARD_MS) }).catch(() => {});
  }
}
