import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startDaemon } from "../support/daemon.js";
import { canSwitchUser, ordinaryUser } from "../support/ordinary-user.js";
import { scratchDirectory } from "../support/trees.js";

test.skipIf(!canSwitchUser)("an ordinary user's daemon keeps nothing in the system that commands see", async () => {
  await using user = await ordinaryUser(60_129);
  await using place = scratchDirectory();
  const link = join(place.path, "link");
  symlinkSync("/usr/share", link);
  // The user can write neither place, so nothing is made there if the check fails.
  const start = (args: string[]) => startDaemon({ ...user, stateDir: place.path, args });
  await expect(start(["--state-dir", `${link}/new/state`])).rejects.toThrow("/usr/share/new/state is beneath /usr");
  await expect(start(["--socket", "/usr/share/cordon.sock"])).rejects.toThrow("cordon.sock is beneath /usr");
  await (await start([])).stop();
});
