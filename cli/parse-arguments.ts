import { isUtf8 } from "node:buffer";
import { readFileSync } from "node:fs";
import { type BaseContext, type Cli, type Command, UsageError } from "clipanion";

// Clipanion's time grows with the square of the number of words that it reads.
const MOST_OWN_WORDS = 4096;
const PARSED_COMMAND_WORDS = 16;
// No real argument can hold a NUL.
const REMAINDER = "remainder\0";

export function checkArguments(argv: string[]): void {
  if ((argv.includes("--") ? argv.indexOf("--") : argv.length) > MOST_OWN_WORDS) {
    throw new UsageError(
      `more than ${MOST_OWN_WORDS} arguments; put the command after --, and many --env into one JSON`,
    );
  }
  // Node replaces bytes that are not UTF-8, and the command would then get another name than was typed.
  if (argv.some((word) => word.includes("\ufffd")) && !isUtf8(readFileSync("/proc/self/cmdline"))) {
    throw new UsageError("an argument is not UTF-8; pass such bytes through --stdin or a file");
  }
}

/** Parses with one word standing in for most of what follows `--`, and then puts those words back. */
export function parseWithLongCommand(cli: Cli, args: string[], context: BaseContext): Command {
  const cut = args.indexOf("--") + PARSED_COMMAND_WORDS;
  if (!args.includes("--") || args.length <= cut) return cli.process(args, context);
  const command = cli.process([...args.slice(0, cut), REMAINDER], context);
  const filled = Object.entries(command)
    .filter(([, value]) => Array.isArray(value) && value.at(-1) === REMAINDER)
    .map(([name, words]) => [name, words.slice(0, -1).concat(args.slice(cut))]);
  return Object.assign(command, Object.fromEntries(filled));
}
