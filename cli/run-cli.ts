import { type BaseContext, Cli, type Command, UsageError } from "clipanion";
import { reportFailure } from "./failure.js";
import { type Invocation, readInvocation } from "./invocation.js";
import { write } from "./output-streams.js";
import { checkArguments, parseWithLongCommand } from "./parse-arguments.js";
import type { Verb } from "./verb.js";

/** Runs one command line, and gives its exit status. */
export async function runCli(argv: string[], verbs: Verb[], streams: Partial<BaseContext> = {}): Promise<number> {
  const context = { ...Cli.defaultContext, ...streams };
  const invocation = readInvocation(argv, verbs);
  const { verb, help, json } = invocation;
  try {
    if (!verb || help) {
      const { answerWithoutRunning } = await import("./help.js");
      await write(context.stdout, await answerWithoutRunning(invocation, verbs));
      return 0;
    }
    checkArguments(argv);
    const cli = Cli.from(await verb.load(), { binaryName: "cordon", enableColors: false });
    return await cli.run(parse(cli, invocation, context), context);
  } catch (error) {
    return reportFailure(error, { json, stderr: context.stderr });
  }
}

/** The parser takes any word with a leading dash for a flag, also where it is the value of the flag before. */
function bindDashedValues(cli: Cli, args: string[]): string[] {
  const flags = (cli.definitions()[0]?.options ?? []).map(({ definition }) => definition.split(" "));
  const bound = [...args];
  for (let at = 0; at < bound.length && bound[at] !== "--"; at++) {
    const takesValue = flags.some(([name, value]) => name === bound[at] && value);
    if (takesValue && /^-[^-]/.test(bound[at + 1] ?? "")) bound.splice(at, 2, `${bound[at]}=${bound[at + 1]}`);
  }
  return bound;
}

// Left to itself, clipanion would print a parser error on stdout and exit 1.
function parse(cli: Cli, { args, flags, verb }: Invocation, context: BaseContext): Command {
  try {
    return parseWithLongCommand(cli, bindDashedValues(cli, args), context);
  } catch (error) {
    const missing = (cli.definitions()[0]?.options ?? [])
      .filter(({ required }) => required)
      .map(({ definition }) => definition.replace(/ .*/, ""))
      .filter((names) => !names.split(",").some((name) => flags.has(name)));
    const [firstLine = ""] = (error as Error).message.split("\n");
    const cause =
      missing.length > 0 && firstLine.startsWith("Command not found")
        ? `${missing.join(" and ")} must be given`
        : firstLine.replace(/\.$/, "").replace(/^./, (letter) => letter.toLowerCase());
    throw new UsageError(`${cause}; see \`cordon ${verb?.path} --help\``);
  }
}
