import { create, getOption } from "@bufbuild/protobuf";
import {
  type CodeInfo,
  code_info,
  type Refusal,
  RefusalCode,
  RefusalCodeSchema,
  RefusalSchema,
} from "../../gen/es/cordon/v1/refusal_pb.js";

export { RefusalCode };

/** A message may quote a request. It is stored, and sent twice in trailers, of which stock gRPC clients take 8 KiB. */
const MAX_TEXT_BYTES = 1200;

export function codeInfo(kind: RefusalCode): CodeInfo {
  return getOption(RefusalCodeSchema.value[kind], code_info);
}

/** `message` gives the cause and the cure, and does not repeat the code. */
export function refusal(kind: RefusalCode, message: string, field = ""): Refusal {
  const { name, retriable } = codeInfo(kind);
  return create(RefusalSchema, { code: name, kind, message: shorten(message), field: shorten(field), retriable });
}

/** Cuts the middle, since the cure is at the end. Going through bytes also mends text that is not valid Unicode. */
function shorten(text: string): string {
  const bytes = Buffer.from(text);
  if (bytes.length <= MAX_TEXT_BYTES) return bytes.toString();
  return `${bytes.subarray(0, MAX_TEXT_BYTES / 2)}…${bytes.subarray(-MAX_TEXT_BYTES / 2)}`;
}

/** A refusal on its way to the caller. Any other error that reaches a caller is a host failure. */
export class RefusalError extends Error {
  override readonly name = "RefusalError";

  constructor(readonly refusal: Refusal) {
    super(`${refusal.code}: ${refusal.message}`);
  }
}

export function refuse(kind: RefusalCode, message: string, field = ""): RefusalError {
  return new RefusalError(refusal(kind, message, field));
}

/** What a caller is told of any error. */
export function refusalOf(error: unknown): Refusal {
  if (error instanceof RefusalError) return error.refusal;
  return refusal(RefusalCode.HOST_FAILURE, error instanceof Error ? error.message : String(error));
}
