import type { Enclosure } from "../adapter.js";
import type { Bounds } from "./bounds.js";
import { Command, type Invocation, type Outcome } from "./command.js";

const MOST_BYTES = 64 * 1024;

/** Runs a command of Cordon's own that prints little, and gives its stdout. */
export async function collect(
  enclosure: Enclosure,
  invocation: Invocation,
  bounds: Bounds,
): Promise<{ stdout: Buffer; outcome: Outcome }> {
  const command = await Command.hold(enclosure);
  const chunks: Buffer[] = [];
  command.process.onOutput = (stream, bytes) => {
    if (stream === "stdout") chunks.push(Buffer.from(bytes));
  };
  command.process.grant("stdout", MOST_BYTES);
  command.process.grant("stderr", MOST_BYTES);
  await command.release(invocation, bounds);
  const outcome = await command.ended;
  return { stdout: Buffer.concat(chunks), outcome };
}
