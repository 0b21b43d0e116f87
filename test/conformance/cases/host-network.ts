import { expect } from "vitest";
import { PATIENTLY } from "../../support/cli.js";
import type { Cases } from "../subject.js";

export const hostNetwork: Cases = {
  host_network: {
    async "a command reaches a listener on the host's loopback"(subject) {
      const seen = await subject.listener(0);
      expect((await subject.run(["./attempt", "tcp", String(seen.port)])).stdout).toBe("ok\n");
      await expect.poll(() => seen.connections, PATIENTLY).toBe(1);
    },
  },
};
