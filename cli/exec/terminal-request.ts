import type { WriteStream } from "node:tty";
import { create } from "@bufbuild/protobuf";
import type { BaseContext } from "clipanion";
import { type ExecRequest, type TerminalSize, TerminalSizeSchema } from "../../gen/es/cordon/v1/exec_pb.js";

/** The size of the caller's terminal, if it has one that knows its size. */
export function terminalSize({ stdout, stderr }: BaseContext): TerminalSize | undefined {
  const screen = ([stdout, stderr] as WriteStream[]).find((stream) => stream.isTTY && stream.rows && stream.columns);
  return screen && create(TerminalSizeSchema, { rows: screen.rows, columns: screen.columns });
}

/** A request for a terminal gets the caller's size, and a `TERM`, without which full-screen programs do not run. */
export function withTerminal(request: ExecRequest, context: BaseContext): ExecRequest {
  if (!request.tty) return request;
  // Not the caller's own TERM: the sandbox may lack its description, and every common terminal speaks this one.
  return { ...request, size: terminalSize(context), env: { TERM: "xterm-256color", ...request.env } };
}
