import { Option, type Usage } from "clipanion";
import type { DaemonPaths } from "../../src/server/daemon-paths.js";
import { CordonCommand } from "../cordon-command.js";

export class ServeCommand extends CordonCommand {
  static override paths = [["serve"]];
  static override usage: Usage = {
    description: "Runs the daemon, and prints how to reach it.",
    details: "SIGTERM or Ctrl-C gives running commands 10 seconds and then ends them. A second one ends them at once.",
    examples: [["Keep everything in one directory", "$0 serve --state-dir ./state"]],
  };
  static override placeholders = { "--socket": "PATH", "--state-dir": "PATH", "--config": "FILE" };

  socket = Option.String("--socket", {
    description: "Where to listen. Unless given, in a named state directory, else in the user's runtime directory.",
  });
  stateDir = Option.String("--state-dir", {
    description: "Where workspaces and records are kept: `~/.local/state/cordon`, or `/var/lib/cordon` for root.",
  });
  config = Option.String("--config", { description: "A TOML file of settings. Flags win over it." });

  protected async run(): Promise<undefined> {
    const { serve } = await import("../../src/server/serve.js");
    const { socket, stateDir, config } = this;
    await serve({ socket, stateDir, config, onReady: (paths) => this.#announce(paths) });
  }

  #announce({ socket, stateDir }: DaemonPaths): void {
    const text = `Cordon is serving, with its state in ${stateDir}. To reach it:\n  export CORDON_SOCKET=${shellWord(socket)}\n`;
    // That nobody reads this is no reason to stop serving.
    this.print({ socket, state_dir: stateDir }, text).catch(() => {});
  }
}

function shellWord(text: string): string {
  return /^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}
