import { type Code, ConnectError } from "@connectrpc/connect";
import { type Refusal, RefusalSchema } from "../../gen/es/cordon/v1/refusal_pb.js";
import { codeInfo } from "../refusal/refusal-error.js";

export const CODE_TRAILER = "cordon-code";

/** The message travels twice in the trailers, once percent-encoded, and stock clients take 8 KiB of those. */
const MAX_MESSAGE_BYTES = 1200;

export function wireError(refusal: Refusal): ConnectError {
  const value = { ...refusal, message: shorten(refusal.message), field: refusal.field.slice(0, 100) };
  const status = codeInfo(refusal.kind).status as number as Code;
  return new ConnectError(`${refusal.code}: ${value.message}`, status, { [CODE_TRAILER]: refusal.code }, [
    { desc: RefusalSchema, value },
  ]);
}

/** Cuts the middle, since the cure is at the end. */
function shorten(message: string): string {
  const bytes = Buffer.from(message);
  if (bytes.length <= MAX_MESSAGE_BYTES) return bytes.toString();
  return `${bytes.subarray(0, MAX_MESSAGE_BYTES / 2)}…${bytes.subarray(-MAX_MESSAGE_BYTES / 2)}`;
}
