import { afterAll, beforeAll, expect, test } from "vitest";
import { ExecState } from "../../../gen/es/cordon/v1/exec_pb.js";
import { cli, cliResult, PATIENTLY, startCli } from "../../support/cli.js";
import { startDaemon, type TestDaemon } from "../../support/daemon.js";
import { openTerminal } from "../../support/tmux.js";

let daemon: TestDaemon;
let env: Record<string, string>;
let sandbox: string;
beforeAll(async () => {
  daemon = await startDaemon();
  env = { CORDON_SOCKET: daemon.socket };
  ({ sandbox } = await daemon.sandboxes.createSandbox({}));
});
afterAll(() => daemon.stop());

const start = async (...args: string[]): Promise<string> =>
  (await cliResult(["session", "start", "--sandbox", sandbox, ...args], { env })).session;
const SHELL = ["--tty", "--env", "PS1=box> ", "--", "bash", "--norc"];

/** A shell line that runs `command`, then says how it ended and whether the terminal's settings are as before. */
const checked = (command: string) =>
  `was=$(stty -g); ${command}; s=$?; [ "$was" = "$(stty -g)" ] && echo "restored after $s"`;

test("a shell gets job control, Ctrl-C and the terminal's size, and the terminal is restored", async () => {
  await using terminal = await openTerminal(daemon.socket);
  await terminal.type(checked(`cordon exec run --sandbox ${sandbox} --tty --env PS1=bo'x> ' -- bash --norc`));
  await terminal.shows("box>");
  await terminal.type(
    "stty size; sh -c 'trap \"echo back-$((1+1))\" CONT; echo job-$((1+1)); while :; do sleep 0.1; done'",
  );
  await terminal.shows(/24 80\njob-2/);
  await terminal.press("C-z");
  await terminal.shows(/Stopped[\s\S]*box>/);
  await terminal.type("fg");
  await terminal.shows("back-2");
  await terminal.press("C-c");
  await terminal.shows(/\^C\s+box>/);
  await terminal.resize(40, 120);
  await terminal.type("until [ $(tput lines) = 40 ]; do sleep 0.1; done; stty size; exit 4");
  await terminal.shows(/40 120[\s\S]*restored after 4/);
});

test("vim survives a detach, which leaves the caller's screen as it was", async () => {
  await using terminal = await openTerminal(daemon.socket);
  const session = await start("--tty", "--", "vim", "-u", "DEFAULTS", "-n", "note.txt");
  await terminal.type(checked(`cordon session attach ${session}`));
  await terminal.shows(/~[\s\S]*note\.txt/);
  await terminal.press("ifirst words");
  await terminal.shows("first words");
  expect(await terminal.state("alternate_on")).toBe("1");

  await terminal.press("C-]");
  await terminal.shows(/detached from[\s\S]*restored after 0/);
  expect([await terminal.state("alternate_on"), await terminal.state("mouse_any_flag")]).toEqual(["0", "0"]);

  await terminal.type(`cordon session attach ${session}; cordon exec run --sandbox ${sandbox} -- rev note.txt`);
  await terminal.shows("first words");
  await terminal.press(" and more", "C-o", ":wq", "Enter");
  await terminal.shows(/^erom dna sdrow tsrif$/m);
});

test("several watch at once, and one that has stalled holds up nobody", async () => {
  const session = await start(...SHELL);
  await using driver = await openTerminal(daemon.socket);
  await using watcher = await openTerminal(daemon.socket);
  const stalled = startCli(["session", "attach", session, "--read-only"], { env });
  await driver.type(`cordon session attach ${session}`);
  await watcher.type(`cordon session attach ${session} --read-only; cat`);
  await Promise.all([
    driver.shows("box>"),
    watcher.shows("box>"),
    expect.poll(stalled.stdout, PATIENTLY).toContain("box>"),
  ]);
  stalled.child.kill("SIGSTOP");
  try {
    await watcher.type("exit 9");
    await driver.type("head -c 6M /dev/zero; echo sum-$((20+22))");
    await Promise.all([driver.shows("sum-42"), watcher.shows("sum-42")]);
    await driver.type("exit 3");
  } finally {
    stalled.child.kill("SIGCONT");
  }
  expect((await stalled.done).status).toBe(3);
});

test("SIGTERM restores the terminal and leaves the session running", async () => {
  await using terminal = await openTerminal(daemon.socket);
  const session = await start(...SHELL);
  await terminal.type(checked(`sh -c 'echo pid=$$; exec cordon session attach ${session}'`));
  await terminal.shows("box>");
  process.kill(Number(/pid=(\d+)/.exec(await terminal.screen())?.[1]), "SIGTERM");
  await terminal.shows("restored after 143");
  expect((await daemon.sessions.getSession({ session })).observation?.state).toBe(ExecState.RUNNING);
});

test("a daemon that dies is reported, on a restored terminal", async () => {
  const doomed = await startDaemon();
  try {
    await using terminal = await openTerminal(doomed.socket);
    await terminal.type(checked("cordon run --tty -- sh -c 'echo up-$((1+1)); sleep 600'"));
    await terminal.shows("up-2");
    await doomed.restart();
    await terminal.shows(/^cordon: operation.outcome-unknown[\s\S]*^restored after 1/m);
  } finally {
    await doomed.stop();
  }
});

test("piped input is sent with its end, and an empty stdin closes nothing", async () => {
  const session = await start("--", "sh", "-c", "echo ready; sort");
  const watcher = startCli(["session", "attach", session], { env });
  await expect.poll(watcher.stdout, PATIENTLY).toBe("ready\n");
  const expected = { stdout: "ready\na\nb\n", stderr: "", status: 0 };
  expect(await cli(["session", "attach", session], { env, input: "b\na\n" })).toMatchObject(expected);
  expect(await watcher.done).toMatchObject(expected);
});
