import { setTimeout as sleep } from "node:timers/promises";
import type { MessageInitShape } from "@bufbuild/protobuf";
import { type Exec, type ExecEvent, ExecRequestSchema, ExecService } from "../../gen/es/cordon/v1/exec_pb.js";
import type { Refusal } from "../../gen/es/cordon/v1/refusal_pb.js";
import { type CallOptions, type Connection, withOperationId } from "./connection.js";
import { badReply } from "./cordon-error.js";
import { ExecHandle } from "./exec-handle.js";
import type { InputSource } from "./exec-input.js";
import { OutputCursor, type OutputEvent } from "./output-cursor.js";

/** The first event of a streamed command. */
export interface ExecStarted {
  type: "started";
  exec: ExecHandle;
  observation: Exec;
}

export interface StreamExecOptions extends CallOptions {
  /** Fed to stdin, which the request must keep open, while the output is read. */
  input?: InputSource;
  /** Hears at once of a connection that the proxy turned away. After a reconnect, it may hear of one again. */
  onDenial?: (denial: Refusal) => void;
}

// While the connection is down, the kill is retried in the background instead of holding up the reader.
const KILL_WAIT_MS = 1000;

/**
 * Runs a command and yields every byte of its output, at the reader's pace and across lost connections.
 * Leaving the loop early, or aborting, kills the command.
 */
export async function* streamExec(
  connection: Connection,
  init: MessageInitShape<typeof ExecRequestSchema>,
  { signal, input, onDenial }: StreamExecOptions = {},
): AsyncGenerator<ExecStarted | OutputEvent, void> {
  signal?.throwIfAborted();
  const request = withOperationId(ExecRequestSchema, init);
  const cursor = new OutputCursor();
  const stop = new AbortController();
  const calls = { signal: stop.signal };
  let exec: ExecHandle | undefined;
  let ended = false;

  // Before the id is known, the operation id leads back to the same command.
  const open = (): AsyncIterable<ExecEvent> => {
    if (!exec) return connection.watch(ExecService.method.exec, request, calls);
    const rest = { exec: exec.id, follow: true, resume: true, ...cursor.offsets };
    return connection.watch(ExecService.method.readOutput, rest, calls);
  };
  const events = connection.resuming(open, calls);

  let killing: Promise<void> | undefined;
  // Whatever stops the kill has already been, or is about to be, thrown to the reader.
  const kill = (): Promise<void> | undefined => {
    if (exec && !ended) {
      killing ??= Promise.race([exec.signal("kill").catch(() => {}), sleep(KILL_WAIT_MS, undefined, { ref: false })]);
    }
    return killing;
  };
  const starting = events.next().then(({ value }) => {
    if (value?.event.case !== "started") throw badReply("the command's stream did not begin with its start");
    exec = new ExecHandle(connection, value.event.value.id);
    return { type: "started", exec, observation: value.event.value } as const;
  });

  // The call outlives an early abort, because only its first answer says what to kill.
  let abort = (): void => {};
  const aborted = new Promise<never>((_, reject) => {
    abort = () => {
      reject(signal?.reason);
      const cancel = (): void => stop.abort(signal?.reason);
      void starting.then(kill).then(cancel, cancel);
    };
  });
  signal?.addEventListener("abort", abort);

  try {
    const started = await Promise.race([starting, aborted]);
    if (input) started.exec.stdin.feed(input, calls).catch((error) => stop.abort(error));
    yield started;
    for await (const message of events) {
      signal?.throwIfAborted();
      ended = message.event.case === "exit";
      if (message.event.case === "denial") onDenial?.(message.event.value);
      const event = cursor.advance(message);
      if (event) yield event;
      if (ended) return;
    }
    throw badReply("the output ended before the command did");
  } finally {
    signal?.removeEventListener("abort", abort);
    if (exec || !signal?.aborted) {
      await kill();
      stop.abort();
    }
  }
}
