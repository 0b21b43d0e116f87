// The program behind an embedded daemon: `node embedded-daemon.js [STATE_DIR]`. It prints its socket's path once it
// serves, and stops when its stdin closes, which the kernel sees to even if its parent is killed.
import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pino } from "pino";
import { defaultSettings } from "../host/settings.js";
import { StartupError } from "../host/startup-error.js";
import { removeTree } from "../host/tree/remove-tree.js";
import { startDaemon } from "./daemon.js";
import { SOCKET_NAME } from "./daemon-paths.js";
import { fitsSocketAddress } from "./unix-socket.js";

const temporary: string[] = [];

function temporaryDirectory(parent: string): string {
  const path = mkdtempSync(join(parent, "cordon-"));
  temporary.push(path);
  return path;
}

const released = new Promise<void>((release) => {
  process.stdin.on("close", release).on("end", release).on("error", release).resume();
  process.on("SIGTERM", release);
});
// A terminal sends these to the whole group, and the parent may still need the daemon to act on them.
for (const signal of ["SIGINT", "SIGHUP", "SIGQUIT"]) process.on(signal, () => {});
// The parent may be gone before it reads the path.
process.stdout.on("error", () => {});

try {
  const stateDir = resolve(process.argv[2] ?? temporaryDirectory(tmpdir()));
  const beside = join(stateDir, SOCKET_NAME);
  const socket = fitsSocketAddress(beside) ? beside : join(temporaryDirectory("/tmp"), SOCKET_NAME);
  const daemon = await startDaemon({ stateDir, socket, settings: defaultSettings, log: pino({ enabled: false }) });
  process.stdout.write(`${socket}\n`);
  await released;
  await daemon.stop(Promise.resolve());
} catch (error) {
  console.error(error instanceof StartupError ? error.message : error);
  process.exitCode = 1;
}
for (const path of temporary) await removeTree(path);
process.exit();
