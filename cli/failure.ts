import type { Writable } from "node:stream";
import { UsageError } from "clipanion";
import { CordonError } from "../src/client/cordon-error.js";
import { refusalOf } from "../src/refusal/refusal-error.js";
import { CLOSED_PIPE_STATUS, isClosedPipe } from "./output-streams.js";
import { jsonLine, printable } from "./render/printable.js";

interface Reporting {
  json: boolean;
  stderr: Writable;
  /** The exit status of a refusal: 1 unless given. */
  refusalStatus?: number;
  /** More keys for the JSON `data`. */
  more?: object;
}

/** An unserved family or fact gets a line with nothing but `CODE: NAME`, for scripts to match. */
function failureText(text: string): string {
  const [, name = "", why = text] = /^(confinement\.\w+-unserved: \w+\n)(.*)$/s.exec(text) ?? [];
  return `${name}cordon: ${printable(why)}\n`;
}

/** Says on stderr why a verb failed, and gives the exit status. An error of no known kind is a host failure. */
export function reportFailure(error: unknown, { json, stderr, refusalStatus = 1, more }: Reporting): number {
  if (isClosedPipe(error)) return CLOSED_PIPE_STATUS;
  const report = (code: string, data: object, text: string): void => {
    stderr.write(json ? jsonLine({ ok: false, error: { code, data: { ...data, ...more } } }) : failureText(text));
  };
  if (error instanceof UsageError) {
    report("cli_input", { message: error.message }, error.message);
    return 2;
  }
  // By name, because the daemon is a bundle of its own with its own copy of the class.
  if (error instanceof Error && error.name === "StartupError") {
    report("unavailable", { reason: "host_failure", message: error.message }, error.message);
    return 1;
  }
  const { code, detail, field, retriable, reason, message } =
    error instanceof CordonError ? error : new CordonError(refusalOf(error));
  if (reason === "refused") {
    report("refused", { code, message: detail, field, retriable }, message);
    return refusalStatus;
  }
  report("unavailable", { reason, message: detail }, message);
  return 1;
}

/** Runs a check of the caller's own input, so that what it finds is an unusable invocation and not a refusal. */
export function checkedInput<T>(check: () => T, flag?: string): T {
  try {
    return check();
  } catch (error) {
    const cause = error instanceof CordonError ? error.detail : (error as Error).message;
    throw new UsageError(flag ? `${flag}: ${cause}` : cause);
  }
}
