import type { MessageInitShape } from "@bufbuild/protobuf";
import { type ExecRequestSchema, ExecService } from "../../gen/es/cordon/v1/exec_pb.js";
import { BackendSchema } from "../../gen/es/cordon/v1/facts_pb.js";
import { collect, type ExecResult } from "./collect.js";
import type { CallOptions, Connection } from "./connection.js";
import { enumNumber } from "./enum-words.js";
import { ExecHandle } from "./exec-handle.js";
import type { InputSource } from "./exec-input.js";
import type { OutputEvent } from "./output-cursor.js";
import { type ExecStarted, streamExec } from "./stream-exec.js";
import { wholeNumber } from "./whole-number.js";

/** What a sandbox is built from. An exec takes these only on a workspace, where it gets a sandbox of its own. */
export interface WallOptions {
  /** Hosts that may be reached, each `HOST[:PORT]`. With none, there is no network. */
  allow?: string[];
  backend?: "linux" | "oci" | "vm";
  /** For `oci`: `NAME@sha256:HEX`. */
  image?: string;
  /** Refuse if the daemon's facts no longer have this digest. */
  factsDigest?: string;
}

export interface CreateOptions extends CallOptions {
  labels?: Record<string, string>;
  /** The idempotency key. The SDK makes one unless given. */
  operationId?: string;
}

export interface CommandOptions extends WallOptions, CreateOptions {
  env?: Record<string, string>;
  cwd?: string;
  timeoutMs?: number;
  cpuMillis?: number;
  memoryBytes?: number;
  processes?: number;
  /** How much of each stream is recorded and collected: 1 MiB unless given. */
  outputBytes?: number;
  /** Give the command a terminal, of 24 by 80 or of this size. */
  tty?: boolean | { rows: number; columns: number };
}

export interface ExecOptions extends CommandOptions {
  /** All of the command's input. Without it, stdin is closed. */
  stdin?: string | Uint8Array | InputSource;
}

export interface SpawnOptions extends CommandOptions {
  /** Keep stdin open for the handle. */
  stdin?: boolean;
}

// Input up to this size travels in the request, which saves two round trips.
const INLINE_INPUT_BYTES = 256 * 1024;

/** Runs commands in one place: a lasting sandbox, or fresh sandboxes on a workspace. There is never a shell. */
export class Runner {
  constructor(
    protected readonly connection: Connection,
    private readonly target: { workspace: string } | { sandbox: string },
  ) {}

  /** Runs a command to its end. A non-zero exit is a result; a program that cannot start is an error. */
  exec(program: string, args: readonly string[] = [], options: ExecOptions = {}): Promise<ExecResult> {
    return collect(this.stream(program, args, options), options.outputBytes);
  }

  /** Runs a command and yields all of its output, at the reader's pace. Leaving the loop early kills it. */
  async *stream(
    program: string,
    args: readonly string[] = [],
    { stdin, signal, ...options }: ExecOptions = {},
  ): AsyncGenerator<ExecStarted | OutputEvent, void> {
    const request = this.#request([program, ...args], options);
    const whole = typeof stdin === "string" ? Buffer.from(stdin) : stdin;
    if (whole instanceof Uint8Array && whole.length <= INLINE_INPUT_BYTES && !options.tty) {
      yield* streamExec(this.connection, { ...request, input: whole }, { signal });
    } else {
      const input = whole instanceof Uint8Array ? [whole] : whole;
      yield* streamExec(this.connection, { ...request, stdin: input !== undefined }, { signal, input });
    }
  }

  /** Starts a command and resolves as soon as it runs. */
  async spawn(program: string, args: readonly string[] = [], options: SpawnOptions = {}): Promise<ExecHandle> {
    const request = { ...this.#request([program, ...args], options), stdin: options.stdin };
    const { exec } = await this.connection.call(ExecService.method.startExec, request, options);
    return new ExecHandle(this.connection, exec);
  }

  /** Starts a command that takes input, which callers may attach to and leave. */
  session(program: string, args: readonly string[] = [], options: CommandOptions = {}): Promise<ExecHandle> {
    return this.spawn(program, args, { ...options, stdin: true });
  }

  #request(argv: string[], options: CommandOptions) {
    const { env, cwd, processes, tty, labels, operationId } = options;
    return {
      ...this.target,
      ...wallFields(options),
      ...{ argv, env, cwd, processes, labels, operationId },
      timeoutMs: wholeNumber(options.timeoutMs, "timeout_ms"),
      cpuMillis: wholeNumber(options.cpuMillis, "cpu_millis"),
      memoryBytes: wholeNumber(options.memoryBytes, "memory_bytes"),
      outputBytes: wholeNumber(options.outputBytes, "output_bytes"),
      tty: Boolean(tty),
      size: typeof tty === "object" ? tty : undefined,
    } satisfies MessageInitShape<typeof ExecRequestSchema>;
  }
}

export function wallFields({ allow, backend, image, factsDigest }: WallOptions) {
  return { allow, image, factsDigest, backend: enumNumber(BackendSchema, backend, "backend") };
}
