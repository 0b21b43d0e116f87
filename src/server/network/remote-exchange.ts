import type { ServerResponse } from "node:http";
import type { DescMessage, DescMethod } from "@bufbuild/protobuf";
import { Code, type ConnectError, type ContextValues } from "@connectrpc/connect";
import {
  encodeEnvelope,
  type UniversalServerRequest,
  type UniversalServerResponse,
} from "@connectrpc/connect/protocol";
import {
  codeToHttpStatus,
  endStreamFlag,
  endStreamToJson,
  errorToJsonBytes,
} from "@connectrpc/connect/protocol-connect";
import { setTrailerStatus } from "@connectrpc/connect/protocol-grpc";
import { compressionGzip } from "@connectrpc/connect-node";
import type { Refusal } from "../../../gen/es/cordon/v1/refusal_pb.js";
import type { Holding } from "../../auth/allowance.js";
import { RefusalError } from "../../refusal/refusal-error.js";
import { HttpExchange } from "../http-exchange.js";
import { wireError } from "../wire-error.js";
import { isFramed, RequestMeter } from "./request-meter.js";
import { isGzipped, screenMessages } from "./screen-messages.js";

/** How long a caller gets to read its refusal. */
const DELIVERY_MS = 2000;

export interface Metering {
  /** Absent for a path that is no RPC. */
  method?: DescMethod;
  holding: Holding;
  maxRequestBytes: number;
  onRefusal(refusal: Refusal): void;
}

/** An exchange that can be refused at any moment, whatever its handler is doing, and whose bytes are counted. */
export class RemoteExchange extends HttpExchange {
  /** Absent for a health check. */
  metering: Metering | undefined;
  #inflating: Promise<unknown> | undefined;
  /** Resolves once it holds no more memory. Inflating cannot be cancelled, so that may be after it has closed. */
  readonly emptied: Promise<unknown> = this.closed.then(() => this.#inflating);

  override read(contextValues: ContextValues): UniversalServerRequest {
    const request = super.read(contextValues);
    const { metering } = this;
    if (!metering?.method) return request;
    // A GET has its message in the query, which is small only as long as it cannot be inflated.
    const url = new URL(request.url);
    url.searchParams.delete("compression");
    // The handler gets the body inflated.
    if (isGzipped(this.request.headers))
      for (const name of ["content-encoding", "content-length"]) request.header.delete(name);
    const body = this.#screened(request.body as AsyncIterable<Buffer>, metering, metering.method.input);
    return { ...request, url: url.href, body };
  }

  override write(response: UniversalServerResponse): Promise<void> {
    const { body } = response;
    return super.write(body && this.metering ? { ...response, body: this.#sent(body) } : response);
  }

  /** Ends the call with this refusal. To its handler, if it has one, the caller has gone. */
  async refuse(refusal: Refusal): Promise<void> {
    if (this.isAbandoned) return;
    const error = wireError(refusal);
    this.abandon(error);
    const { headers } = this.request;
    if (isFramed(headers)) this.request.resume();
    else await this.discardBody();
    const patience = setTimeout(() => this.drop(), DELIVERY_MS).unref();
    void this.closed.then(() => clearTimeout(patience));
    const response = this.response as ServerResponse;
    if (response.writableEnded) return;
    if (isFramed(headers)) endStream(response, String(headers["content-type"]).toLowerCase(), error);
    else if (!response.headersSent) endUnary(response, error);
  }

  /** Counts bytes that its answer keeps in memory. The work may be done, so past the ceiling a refusal would be untrue. */
  keep(part: "answer" | "record", bytes: number): void {
    try {
      this.metering?.holding.hold(part, bytes);
    } catch {
      this.drop();
    }
  }

  async *#screened(body: AsyncIterable<Buffer>, metering: Metering, schema: DescMessage): AsyncGenerator<Uint8Array> {
    const { headers } = this.request;
    try {
      for await (const message of screenMessages(
        this.#counted(body, metering),
        headers,
        schema,
        metering.maxRequestBytes,
        (gzipped) => this.#inflate(gzipped, metering.maxRequestBytes),
      )) {
        if (this.isAbandoned) break;
        yield message;
      }
    } catch (error) {
      metering.holding.hold("request", 0);
      if (!(error instanceof RefusalError)) throw error;
      metering.onRefusal(error.refusal);
      this.refuse(error.refusal).catch(() => this.drop());
    } finally {
      if (this.isAbandoned) this.request.resume();
    }
    // Never a clean end, which a handler would take for a whole request.
    this.signal.throwIfAborted();
  }

  #inflate(gzipped: Uint8Array, maxBytes: number): Promise<Uint8Array> {
    this.signal.throwIfAborted();
    const inflated = compressionGzip.decompress(gzipped, maxBytes);
    this.#inflating = Promise.allSettled([inflated]).then(() => {});
    return inflated;
  }

  async *#counted(body: AsyncIterable<Buffer>, { holding, maxRequestBytes }: Metering): AsyncGenerator<Buffer> {
    const meter = new RequestMeter(this.request.headers, maxRequestBytes);
    for await (const chunk of body) {
      this.signal.throwIfAborted();
      holding.hold("request", meter.after(chunk));
      yield chunk;
    }
    this.signal.throwIfAborted();
  }

  async *#sent(body: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    for await (const bytes of body) {
      this.keep("answer", bytes.length);
      yield bytes;
      this.keep("answer", 0);
    }
  }
}

function endStream(response: ServerResponse, type: string, error: ConnectError): void {
  const isGrpc = type.startsWith("application/grpc");
  const codec = type.includes("+json") ? "json" : "proto";
  if (!response.headersSent) {
    response.writeHead(200, { "content-type": `application/${isGrpc ? "grpc" : "connect"}+${codec}` });
  }
  if (isGrpc) response.addTrailers(Object.fromEntries(setTrailerStatus(new Headers(), error)));
  else
    response.write(
      encodeEnvelope(endStreamFlag, Buffer.from(JSON.stringify(endStreamToJson(new Headers(), error, undefined)))),
    );
  response.end();
}

function endUnary(response: ServerResponse, error: ConnectError): void {
  response.writeHead(codeToHttpStatus(error.code), {
    ...Object.fromEntries(error.metadata),
    ...(error.code === Code.Unauthenticated && { "www-authenticate": "Bearer" }),
    "content-type": "application/json",
  });
  response.end(errorToJsonBytes(error, undefined));
}
