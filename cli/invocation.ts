import type { Verb } from "./verb.js";

/** A command line, read only as far as is needed to pick the verb and to report a failure in the right form. */
export interface Invocation {
  /** The words before the first flag of the verb's own. */
  words: string[];
  verb: Verb | undefined;
  /** The command line with its leading global flags moved behind the verb, where the parser expects them. */
  args: string[];
  /** The flags that are given, without their values. */
  flags: Set<string>;
  help: boolean;
  json: boolean;
}

const GLOBAL_FLAGS = new Set(["--socket", "--url", "--output", "--ca-file", "--cert-file", "--key-file"]);

export function readInvocation(argv: string[], verbs: Verb[]): Invocation {
  const end = argv.includes("--") ? argv.indexOf("--") : argv.length;
  const own = argv.slice(0, end);
  const flags = new Set(own.filter((arg) => arg.startsWith("-")).map(flagName));

  const words: string[] = [];
  const moved: string[] = [];
  let next = 0;
  for (let arg = own[next]; arg !== undefined; arg = own[next]) {
    if (!arg.startsWith("-")) words.push(arg);
    else if (GLOBAL_FLAGS.has(arg)) moved.push(...own.slice(next, ++next + 1));
    else if (GLOBAL_FLAGS.has(flagName(arg)) || arg === "--help" || arg === "-h") moved.push(arg);
    else break;
    next++;
  }
  const helpVerb = words[0] === "help";
  if (helpVerb) words.shift();

  const [verb] = verbs
    .filter(({ path, flag }) => path.split(" ").every((word, at) => word === words[at]) && (!flag || flags.has(flag)))
    .sort((a, b) => b.path.length - a.path.length || Number(Boolean(b.flag)) - Number(Boolean(a.flag)));
  return {
    words,
    verb,
    args: [...words, ...moved, ...argv.slice(Math.min(next, end))],
    flags,
    help: helpVerb || flags.has("--help") || flags.has("-h"),
    json: own.some((arg, at) => /^--output=jsonl?$/.test(arg === "--output" ? `${arg}=${own[at + 1]}` : arg)),
  };
}

function flagName(arg: string): string {
  return arg.replace(/=.*/s, "");
}
