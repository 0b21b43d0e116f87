// Interrupts a Python REPL in the middle of a statement, and finds its variables still there.
import { cordon } from "cordon";

await using box = await cordon.sandbox();
await using repl = await box.agent.session("python3", ["-i", "-q", "-u"]);
const output = repl.text();

/** What the REPL writes from now on, up to a match. */
async function until(pattern: RegExp): Promise<string> {
  let seen = "";
  for (;;) {
    const { value, done } = await output.next();
    if (done) throw new Error(`the REPL ended after: ${seen}`);
    seen += value.text;
    const [match] = pattern.exec(seen) ?? [];
    if (match) return match;
  }
}

await repl.stdin.write("answer = 6 * 7\n");
await repl.stdin.write("import time; print('busy'); [time.sleep(0.1) for _ in range(6000)]\n");
await until(/busy/);

await repl.signal("int", { noKill: true });
console.log(await until(/KeyboardInterrupt/));

await repl.stdin.write("print(f'The answer is still {answer}.')\n");
console.log(await until(/The answer.*\./));
await output.return();
