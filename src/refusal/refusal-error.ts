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

export function codeInfo(kind: RefusalCode): CodeInfo {
  return getOption(RefusalCodeSchema.value[kind], code_info);
}

/** `message` gives the cause and the cure, and does not repeat the code. */
export function refusal(kind: RefusalCode, message: string, field = ""): Refusal {
  const { name, retriable } = codeInfo(kind);
  return create(RefusalSchema, { code: name, kind, message, field, retriable });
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
