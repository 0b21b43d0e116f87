import type { WriteStream } from "node:tty";
import { create } from "@bufbuild/protobuf";
import type { BaseContext } from "clipanion";
import { type ExecRequest, type TerminalSize, TerminalSizeSchema } from "../../gen/es/cordon/v1/exec_pb.js";

/** The size of the caller's terminal, if it has one that knows its size. */
export function terminalSize({ stdout, stderr }: BaseContext): TerminalSize | undefined {
  const screen = ([stdout, stderr] as WriteStream[]).find((stream) => stream.isTTY && stream.rows && stream.columns);
  return screen && create(TerminalSizeSchema, { rows: screen.rows, columns: screen.columns });
}

/** A request for a terminal gets the caller's size. */
export function withTerminal(request: ExecRequest, context: BaseContext): ExecRequest {
  return request.tty ? { ...request, size: terminalSize(context) } : request;
}
