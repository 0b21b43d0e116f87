import { closeSync, existsSync, writeSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { Command } from "../../../src/confinement/command/command.js";
import { LinuxAdapter } from "../../../src/confinement/linux/linux-adapter.js";
import { GATE_TOKEN } from "../../../src/guest/frame.js";
import { pipe } from "../../../src/host/syscalls.js";
import { siteWithProfile } from "../../support/site-with-profile.js";

const { site, profile, close } = await siteWithProfile();
afterAll(close);
const adapter = new LinuxAdapter(site);
await adapter.probe();

/** Holds `touch NAME` at a gate of the test's own, does `atGate` to it, and says whether the command ran. */
async function ranAfter(name, atGate) {
  const enclosure = await adapter.open(profile, name);
  const [gateFd, key] = pipe();
  const command = await Command.hold(enclosure, { gateFd });
  closeSync(gateFd);
  await command.process.held;
  expect(command.tree.hostPids()).toHaveLength(1);
  await command
    .release({ argv: ["touch", name] }, {}, async () => {
      atGate(key);
      closeSync(key);
    })
    .catch(() => {});
  await command.ended;
  await enclosure.close();
  return existsSync(join(profile.workspace, name));
}

test("a held command is in its cgroup already, and only the token releases it", async () => {
  expect(await ranAfter("closed", () => {})).toBe(false);
  expect(await ranAfter("wrong", (key) => writeSync(key, "x"))).toBe(false);
  expect(await ranAfter("token", (key) => writeSync(key, GATE_TOKEN))).toBe(true);
});
