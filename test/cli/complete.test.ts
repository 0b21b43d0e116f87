import { expect, test } from "vitest";
import { complete } from "../../cli/complete.js";
import { VERBS } from "../../cli/verbs.js";
import { openTerminal } from "../support/tmux.js";

const choices = async (line: string) => (await complete(line.split(" "), VERBS)).map(([word]) => word);

test("every word of every verb is offered, and so is the flag that selects a verb", async () => {
  for (const { path, flag } of VERBS) {
    const words = path.split(" ");
    for (const [at, word] of words.entries())
      expect(await choices([...words.slice(0, at), ""].join(" "))).toContain(word);
    expect(await choices(`${path} --`)).toContain(flag ?? "--help");
  }
});

test.each([
  ["exec ru", ["run"]],
  ["--socket exec sandbox shu", ["shutdown"]],
  ["exec run --time", ["--timeout-ms"]],
  ["exec run --stdin --ur", ["--url"]],
  ["serve --ur", []],
  ["exec signal ID --signal k", ["kill"]],
  ["--output ", ["text", "json", "jsonl"]],
  ["completion ", ["bash", "zsh", "fish"]],
  ["--socket ", []],
  ["run -- ls --", []],
  ["nonsense ", []],
])("%j may go on with %j", async (line, expected) => {
  expect(await choices(line)).toEqual(expected);
});

test.each([
  ["bash", "bash --norc", "source <(cordon completion bash)"],
  ["zsh", "zsh -f", "autoload compinit; compinit -D -u; source <(cordon completion zsh)"],
  ["zsh, from fpath,", "zsh -f", "cordon completion zsh >_cordon; fpath+=(~); autoload compinit; compinit -D -u"],
  ["fish", "fish --no-config --private", "set fish_autosuggestion_enabled 0; cordon completion fish | source"],
])("%s completes verbs, flags, values and file names", async (_, shell, setUp) => {
  await using terminal = await openTerminal("");
  await terminal.resize(24, 160);
  await terminal.type(`cd; touch notes.txt; ${shell}`);
  await terminal.type(`${setUp}; echo is''ready`);
  await terminal.shows("isready");
  await terminal.press("cordon sandb", "Tab", "cr", "Tab", "--memo", "Tab", "8 --backend=li", "Tab");
  await terminal.press("--", "--output te", "Tab", "--socket not", "Tab");
  await terminal.shows("cordon sandbox create --memory-mb 8 --backend=linux --output text --socket notes.txt");
});
