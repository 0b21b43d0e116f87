import { create } from "@bufbuild/protobuf";
import { type ExecEvent, type StreamRecord, StreamRecordSchema } from "../../../gen/es/cordon/v1/exec_pb.js";
import { MAX_CHUNK } from "../../guest/frame.js";
import type { GuestProcess, StreamName } from "../../guest/guest-process.js";
import { HeldBytes } from "./held-bytes.js";
import { type Offsets, Output, STREAMS } from "./output.js";

const MIB = 1024 * 1024;
/** How far the command may run ahead of the stream that paces it. */
const AHEAD_BYTES = MIB;
/** The same while that stream is away, so that most commands can finish meanwhile. */
const AHEAD_WHILE_AWAY_BYTES = 8 * MIB;
/** Kept behind the pacing stream, since what was sent may have been lost with the connection. */
const BEHIND_BYTES = 4 * MIB;
/** How long unread bytes wait for a dropped stream to come back. */
export const RECONNECT_MS = 30_000;

export interface Reading {
  offsets: Offsets;
  follow: boolean;
  /** Take the pacing even from a stream that seems to be there still. */
  resume?: boolean;
  /** Never take the pacing. */
  watch?: boolean;
  signal: AbortSignal;
}

/** The claim of the stream that started an exec to get every byte. `reader` is absent while it is away. */
interface Pace {
  sent: Offsets;
  reader?: Reading;
  dropped?: boolean;
  expiry?: NodeJS.Timeout;
}

/** The output of a command that runs: its record in the making, and the flow control behind it. */
export class LiveOutput {
  readonly #output = new Output({ stdout: new HeldBytes(), stderr: new HeldBytes() });
  readonly #granted: Offsets = { stdout: 0, stderr: 0 };
  readonly #announced: ExecEvent[] = [];
  readonly #waiting = new Set<() => void>();
  #source: Pick<GuestProcess, "grant"> | undefined;
  #pace: Pace | undefined;
  #finished = false;

  constructor(
    private readonly recordBytes: number,
    paced: boolean,
  ) {
    if (paced) this.#pace = { sent: { stdout: 0, stderr: 0 } };
  }

  get memoryBytes(): number {
    return this.#output.held.stdout.memoryBytes + this.#output.held.stderr.memoryBytes;
  }

  /** Whether the stream that started the exec has yet to be sent all of it. */
  get isOwed(): boolean {
    return this.#pace !== undefined;
  }

  connect(source: Pick<GuestProcess, "grant" | "onOutput">): void {
    this.#source = source;
    source.onOutput = (stream, bytes) => {
      this.#output.append(stream, bytes);
      this.#regulate(stream);
      this.#wake();
    };
    // The starter has not begun to read, and may never do so.
    const pace = this.#pace;
    if (pace && !pace.reader) pace.expiry = setTimeout(() => this.#endPace(pace), RECONNECT_MS).unref();
    for (const stream of STREAMS) this.#regulate(stream);
  }

  /** Sends every reader an event that is no output. There must be few, since all are kept. */
  announce(event: ExecEvent): void {
    this.#announced.push(event);
    this.#wake();
  }

  finish(): void {
    this.#finished = true;
    this.#source = undefined;
    this.#wake();
  }

  summary(stream: StreamName): StreamRecord {
    const { total } = this.#output.held[stream];
    const dropped = Math.max(0, total - this.recordBytes);
    const droppedOffset = BigInt(dropped > 0 ? this.#headBytes : 0);
    return create(StreamRecordSchema, { totalBytes: BigInt(total), droppedBytes: BigInt(dropped), droppedOffset });
  }

  /** The head and the tail, joined. */
  recorded(stream: StreamName): Buffer {
    const held = this.#output.held[stream];
    const headEnd = Math.min(held.total, this.#headBytes);
    const tailStart = Math.max(headEnd, held.total - (this.recordBytes - this.#headBytes));
    return Buffer.concat([...held.pieces(0, headEnd), ...held.pieces(tailStart, held.total)]);
  }

  /** A follower that arrives while the pacing stream is away is taken for its return. */
  async *read(reading: Reading): AsyncIterable<ExecEvent> {
    const { offsets, follow, resume, watch, signal } = reading;
    const pace = follow && !watch && (resume || !this.#pace?.reader) ? this.#pace : undefined;
    let wake = (): void => {};
    const leave = (): void => {
      if (pace?.reader === reading) this.#awaitReturn(pace);
      wake();
    };
    if (pace) {
      clearTimeout(pace.expiry);
      pace.reader = reading;
    }
    // A listener, because a stream that is stuck in a write does not come back here when its caller goes.
    signal.addEventListener("abort", leave);
    try {
      const ends = follow ? undefined : this.#output.totals;
      for (let told = 0; !signal.aborted; ) {
        if (pace?.reader === reading) this.#advance(pace, offsets);
        const news = told < this.#announced.length ? this.#announced[told++] : undefined;
        const event = news ?? this.#output.next(offsets, ends ?? this.#output.totals);
        if (event) {
          yield event;
        } else if (this.#finished || !follow) {
          if (pace?.reader === reading) this.#endPace(pace);
          return;
        } else {
          await new Promise<void>((resolve) => {
            wake = resolve;
            this.#waiting.add(resolve);
          });
        }
      }
      signal.throwIfAborted();
    } finally {
      this.#waiting.delete(wake);
      signal.removeEventListener("abort", leave);
      leave();
    }
  }

  get #headBytes(): number {
    return Math.ceil(this.recordBytes / 2);
  }

  #advance(pace: Pace, offsets: Offsets): void {
    for (const stream of STREAMS) {
      pace.sent[stream] = Math.min(offsets[stream], this.#output.held[stream].total);
      this.#regulate(stream);
    }
  }

  #awaitReturn(pace: Pace): void {
    pace.reader = undefined;
    pace.dropped = true;
    pace.expiry = setTimeout(() => this.#endPace(pace), RECONNECT_MS).unref();
    for (const stream of STREAMS) this.#regulate(stream);
  }

  #endPace(pace: Pace): void {
    pace.reader = undefined;
    this.#pace = undefined;
    if (!this.#finished) for (const stream of STREAMS) this.#regulate(stream);
  }

  /** Lets go of what nobody is owed, and lets the command write as much more as there is room for. */
  #regulate(stream: StreamName): void {
    const held = this.#output.held[stream];
    const sent = this.#pace?.sent[stream] ?? held.total;
    held.drop(this.#headBytes, Math.min(sent - BEHIND_BYTES, held.total - this.#headBytes));
    const away = this.#pace?.dropped && !this.#pace.reader;
    const more = sent + (away ? AHEAD_WHILE_AWAY_BYTES : AHEAD_BYTES) - this.#granted[stream];
    if (more < MAX_CHUNK || !this.#source) return;
    this.#granted[stream] += more;
    this.#source.grant(stream, more);
  }

  #wake(): void {
    for (const resolve of this.#waiting) resolve();
    this.#waiting.clear();
  }
}
