import { execFile } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect } from "vitest";
import { PATIENTLY, PROGRAM } from "./cli.js";

/** A real terminal of 24 by 80, on a tmux server of its own, with a shell in which `cordon` is the built program. */
export async function openTerminal(socket: string) {
  const directory = mkdtempSync(join(tmpdir(), "cordon-tmux-"));
  writeFileSync(join(directory, "cordon"), `#!/bin/sh\nexec '${process.execPath}' '${PROGRAM}' "$@"\n`, {
    mode: 0o755,
  });
  const env = { PATH: `${directory}:${process.env.PATH}`, CORDON_SOCKET: socket, LANG: "C.UTF-8", HOME: directory };
  const tmux = async (...args: string[]) =>
    (await promisify(execFile)("tmux", ["-S", join(directory, "tmux"), "-f", "/dev/null", ...args], { env })).stdout;
  await tmux("new-session", "-d", "-x", "80", "-y", "24", "env", "PS1=host> ", "HISTFILE=", "bash", "--norc");

  const terminal = {
    screen: () => tmux("capture-pane", "-p", "-J"),
    shows: (text: string | RegExp) => expect.poll(terminal.screen, PATIENTLY).toMatch(text),
    press: (...keys: string[]) => tmux("send-keys", ...keys),
    type: (line: string) => tmux("send-keys", "-l", `${line}\r`),
    resize: (rows: number, columns: number) => tmux("resize-window", "-x", `${columns}`, "-y", `${rows}`),
    /** One of tmux's format variables, such as `alternate_on`. */
    state: async (name: string) => (await tmux("display-message", "-p", `#{${name}}`)).trim(),
    async [Symbol.asyncDispose]() {
      await tmux("kill-server");
      rmSync(directory, { recursive: true, force: true });
    },
  };
  await terminal.shows("host>");
  return terminal;
}
