import { randomUUID } from "node:crypto";
import {
  create,
  type DescMessage,
  type DescMethodServerStreaming,
  type DescMethodStreaming,
  type DescMethodUnary,
  type DescService,
  type MessageInitShape,
  type MessageShape,
} from "@bufbuild/protobuf";
import { MethodOptions_IdempotencyLevel } from "@bufbuild/protobuf/wkt";
import {
  type Client,
  createClient,
  type StreamResponse,
  type Transport,
  type UnaryResponse,
} from "@connectrpc/connect";
import { Backoff } from "./backoff.js";
import { CordonError, callError, invalid } from "./cordon-error.js";
import type { EmbeddedDaemon } from "./embedded-daemon.js";
import { type Endpoint, selectEndpoint } from "./endpoint.js";
import { GrpcChannel } from "./grpc-channel.js";

export interface ConnectionOptions extends Endpoint {
  /** Use an embedded daemon that keeps its state here, whatever the environment names. */
  stateDir?: string;
  /** How long to keep trying once a connection is lost: 30 s for a URL, and 10 s for a socket, unless given. */
  retryMs?: number;
}

export interface CallOptions {
  signal?: AbortSignal;
}

type RequestHeaders = Parameters<Transport["unary"]>[3];

/**
 * A Connect transport to one daemon: the one named, else the environment's, else an embedded one.
 * It gives each mutating call an operation id, retries what is safe to repeat, and throws `CordonError`.
 */
export class Connection implements Transport, AsyncDisposable {
  /** Absent where the daemon is embedded. */
  readonly endpoint: Endpoint | undefined;
  readonly #stateDir: string | undefined;
  readonly #retryMs: number;
  #opening: Promise<GrpcChannel> | undefined;
  #channel: GrpcChannel | undefined;
  #embedded: EmbeddedDaemon | undefined;
  #closed = false;

  constructor(options: ConnectionOptions = {}) {
    if (options.stateDir && (options.socket ?? options.url)) {
      throw invalid("state_dir", "a state directory is for an embedded daemon; leave out the socket or URL");
    }
    this.endpoint = options.stateDir ? undefined : selectEndpoint(options);
    this.#channel = this.endpoint && new GrpcChannel(this.endpoint);
    this.#stateDir = options.stateDir;
    this.#retryMs = options.retryMs ?? (this.endpoint?.url ? 30_000 : 10_000);
  }

  /** The generated client of any service. */
  client<Service extends DescService>(service: Service): Client<Service> {
    return createClient(service, this);
  }

  async call<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    { signal }: CallOptions = {},
  ): Promise<MessageShape<O>> {
    return (await this.unary(method, signal, undefined, undefined, request)).message;
  }

  /** One server-streaming call. Unlike with a generated client, leaving the loop cancels it. */
  async *watch<I extends DescMessage, O extends DescMessage>(
    method: DescMethodServerStreaming<I, O>,
    request: MessageInitShape<I>,
    { signal }: CallOptions = {},
  ): AsyncGenerator<MessageShape<O>, void> {
    signal?.throwIfAborted();
    const call = new AbortController();
    const abort = (): void => call.abort(signal?.reason);
    signal?.addEventListener("abort", abort);
    try {
      const input = only(withOperationId(method.input, request) as MessageInitShape<I>);
      yield* (await this.stream(method, call.signal, undefined, undefined, input)).message;
    } finally {
      signal?.removeEventListener("abort", abort);
      call.abort();
    }
  }

  /** Makes `attempt` again while the connection is lost. It must be safe to repeat. */
  async retrying<T>(attempt: () => Promise<T>, { signal }: CallOptions = {}): Promise<T> {
    const backoff = new Backoff(this.#retryMs);
    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        if (!(this.#mayReturn(error) && (await backoff.pause(signal)))) throw error;
      }
    }
  }

  /** Calls `open` again while the connection is lost. It must go on from the last item that was taken. */
  async *resuming<T>(open: () => AsyncIterable<T>, { signal }: CallOptions = {}): AsyncGenerator<T, void> {
    const backoff = new Backoff(this.#retryMs);
    for (;;) {
      try {
        for await (const item of open()) {
          backoff.reset();
          yield item;
        }
        return;
      } catch (error) {
        if (!(this.#mayReturn(error) && (await backoff.pause(signal)))) throw error;
      }
    }
  }

  async unary<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    signal: AbortSignal | undefined,
    timeoutMs: number | undefined,
    header: RequestHeaders,
    input: MessageInitShape<I>,
  ): Promise<UnaryResponse<I, O>> {
    const request = withOperationId(method.input, input) as MessageInitShape<I>;
    const attempt = async (): Promise<UnaryResponse<I, O>> => {
      const { transport } = await this.#open();
      return transport.unary(method, signal, timeoutMs, header, request).catch((error) => this.#fail(error, signal));
    };
    const repeatable =
      "operationId" in method.input.field || method.idempotency !== MethodOptions_IdempotencyLevel.IDEMPOTENCY_UNKNOWN;
    // A caller's deadline is for the whole call, and a retry would start it anew.
    return repeatable && timeoutMs === undefined ? this.retrying(attempt, { signal }) : attempt();
  }

  async stream<I extends DescMessage, O extends DescMessage>(
    method: DescMethodStreaming<I, O>,
    signal: AbortSignal | undefined,
    timeoutMs: number | undefined,
    header: RequestHeaders,
    input: AsyncIterable<MessageInitShape<I>>,
  ): Promise<StreamResponse<I, O>> {
    const { transport } = await this.#open();
    const fail = (error: unknown): never => this.#fail(error, signal);
    const response = await transport.stream(method, signal, timeoutMs, header, input).catch(fail);
    const messages = response.message[Symbol.asyncIterator]();
    return { ...response, message: { [Symbol.asyncIterator]: () => ({ next: () => messages.next().catch(fail) }) } };
  }

  /** Ends the calls under way, and stops an embedded daemon. */
  async close(): Promise<void> {
    this.#closed = true;
    await this.#opening?.catch(() => {});
    this.#channel?.abort();
    await this.#embedded?.stop();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #open(): Promise<GrpcChannel> {
    if (this.#closed) throw invalid("", "the connection was closed");
    if (this.#channel) return this.#channel;
    this.#opening ??= this.#embed().finally(() => {
      this.#opening = undefined;
    });
    return this.#opening;
  }

  async #embed(): Promise<GrpcChannel> {
    const { startEmbeddedDaemon } = await import("./embedded-daemon.js");
    this.#embedded = await startEmbeddedDaemon(this.#stateDir);
    this.#channel = new GrpcChannel({ socket: this.#embedded.socket });
    return this.#channel;
  }

  #fail(error: unknown, signal: AbortSignal | undefined): never {
    signal?.throwIfAborted();
    throw callError(error, this.#channel?.place ?? "the daemon");
  }

  #mayReturn(error: unknown): boolean {
    const lost = error instanceof CordonError && error.reason === "unreachable";
    return lost && !this.#closed && this.#channel?.reached === true && this.#embedded?.running() !== false;
  }
}

/** The request under an operation id, if its type takes one: the caller's, else a new one. */
export function withOperationId<I extends DescMessage>(schema: I, init: MessageInitShape<I>): MessageShape<I> {
  const request = create(schema, init);
  return "operationId" in request && !request.operationId ? { ...request, operationId: randomUUID() } : request;
}

async function* only<T>(item: T): AsyncGenerator<T> {
  yield item;
}
