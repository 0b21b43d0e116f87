import { Cli, type CommandClass } from "clipanion";
import { type CordonCommand, FORMATS } from "./cordon-command.js";
import { GLOBAL_FLAGS } from "./help.js";
import { readInvocation } from "./invocation.js";
import type { Verb } from "./verb.js";

/** A word that may come next, with what it does. */
export type Choice = [word: string, description: string];

interface Flag {
  name: string;
  description: string;
  /** What stands for its value, if it takes one. */
  placeholder?: string;
}

const HELP: Flag = { name: "--help", description: "Shows the help." };
const GLOBALS = GLOBAL_FLAGS.map(([term, description]): Flag => {
  const [name = "", placeholder] = term.split(" ");
  return { name, description, placeholder: name === "--output" ? FORMATS.join("|") : placeholder };
});

/** What the last of `words` may become. There is no choice where a file name or free text belongs. */
export async function complete(words: string[], verbs: Verb[]): Promise<Choice[]> {
  const [before, current = ""] = [words.slice(0, -1), words.at(-1)];
  return before.includes("--")
    ? []
    : (await choices(before, current, verbs)).filter(([word]) => word.startsWith(current));
}

async function choices(before: string[], current: string, verbs: Verb[]): Promise<Choice[]> {
  const { verb, words } = readInvocation(before, verbs);
  const flags = verb ? await flagsOf(verb, verbs) : GLOBALS;
  const { placeholder } = flags.find(({ name }) => name === before.at(-1)) ?? {};
  if (placeholder) return valuesOf(placeholder);
  if (current.startsWith("-")) return [...flags, HELP].map(({ name, description }) => [name, summary(description)]);
  if (verb) return valuesOf(/<([^>]*)>/.exec(definitionOf(await verb.load()).usage)?.[1] ?? "");

  const family = verbs.filter(({ path, flag }) => !flag && path.startsWith(words.map((word) => `${word} `).join("")));
  const next = new Map<string, string[]>();
  for (const { path, load } of family) {
    const [word = "", inner] = path.split(" ").slice(words.length);
    if (word.startsWith(current))
      next.set(word, [...(next.get(word) ?? []), inner ?? (await load()).usage?.description ?? ""]);
  }
  return [...next].map(([word, parts]) => [word, summary(parts.join(", "))]);
}

/** Verbs that share a path are told apart by a flag, so the flags of all of them may follow. */
async function flagsOf({ path }: Verb, verbs: Verb[]): Promise<Flag[]> {
  const flags = new Map<string, Flag>();
  for (const verb of verbs.filter((other) => other.path === path)) {
    const command = (await verb.load()) as CommandClass & Pick<typeof CordonCommand, "placeholders">;
    const { usage, options } = definitionOf(command);
    if (verb.flag) flags.set(verb.flag, { name: verb.flag, description: command.usage?.description ?? "" });
    for (const flag of GLOBALS) if (usage.includes(`[${flag.name} `)) flags.set(flag.name, flag);
    for (const { definition, description = "" } of options) {
      const [names = "", value] = definition.split(" ");
      const name = names.split(",").at(-1) ?? "";
      flags.set(name, { name, description, placeholder: value && (command.placeholders[name] ?? "VALUE") });
    }
  }
  return [...flags.values()];
}

function definitionOf(command: CommandClass) {
  const [{ usage = "", options = [] } = {}] = Cli.from(command).definitions();
  return { usage, options };
}

function valuesOf(placeholder: string): Choice[] {
  return /^[a-z\d_-]+(\|[a-z\d_-]+)+$/.test(placeholder) ? placeholder.split("|").map((value) => [value, ""]) : [];
}

function summary(description: string): string {
  return description
    .replace(/\s+/g, " ")
    .replace(/(: |\. |\.$).*/, "")
    .replaceAll("`", "");
}
