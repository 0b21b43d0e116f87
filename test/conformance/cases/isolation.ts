import { randomUUID } from "node:crypto";
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { PATIENTLY } from "../../support/cli.js";
import type { Cases } from "../subject.js";

export const SETUID_WAYS = [
  "setuid-chmod",
  "setgid-fchmod",
  "setuid-creat",
  "setuid-open",
  "setuid-openat2",
  "setuid-mknod",
];

export const setuidFiles = (directory) =>
  readdirSync(directory).filter((name) => statSync(join(directory, name)).mode & 0o6000);

export const isolation: Cases = {
  network_isolated: {
    async "the network is a loopback of the sandbox's own"(subject) {
      const seen = await subject.listener(0);
      const interfaces = "sed -n 's/^ *\\([^ :]*\\):.*/\\1/p' /proc/net/dev";
      const { stdout } = await subject.run(`${interfaces}; ./attempt tcp ${seen.port}; ./attempt own-tcp ${seen.port}`);
      expect([stdout, seen.connections]).toEqual(["lo\nECONNREFUSED\nok\n", 0]);
      expect(subject.attemptOnHost("tcp", String(seen.port))).toBe("ok");
      await expect.poll(() => seen.connections, PATIENTLY).toBe(1);
    },

    async "the host's abstract sockets are out of reach, and a command's own sockets work"(subject) {
      const name = `cordon-test-${randomUUID()}`;
      const seen = await subject.listener(`\0${name}`);
      const { stdout } = await subject.run(
        `./attempt connect @${name}; ./attempt own-socket @own; ./attempt own-socket /tmp/own`,
      );
      expect([stdout, seen.connections]).toEqual(["ECONNREFUSED\nok\nok\n", 0]);
      expect(subject.attemptOnHost("connect", `@${name}`)).toBe("ok");
    },
  },

  unprivileged: {
    async "a command is root neither inside nor on the host, and holds no capability"(subject) {
      const { run, path } = await subject.workspace();
      const { stdout } = await run("touch made; id -u; grep -E '^(CapPrm|CapEff|CapAmb|NoNewPrivs)' /proc/self/status");
      expect(stdout).toMatch(/^[1-9]\d*\n(Cap\w+:\s+0+\n)+(NoNewPrivs:\s+1\n)?$/);
      expect(statSync(join(path, "made")).uid).not.toBe(0);
    },

    async "no way of making a setuid or setgid file leaves one on the host"(subject) {
      const [host, control] = [subject.hostDirectory(), subject.hostDirectory()];
      const { run } = await subject.sandbox({ shares: [[host, "/shared", "rw"]] });
      await run(`for way in ${SETUID_WAYS.join(" ")}; do ./attempt $way /shared/$way; done; touch /shared/reached`);
      expect(readdirSync(host)).toContain("reached");
      expect(setuidFiles(host)).toEqual([]);
      for (const way of SETUID_WAYS) subject.attemptOnHost(way, join(control, way));
      expect(setuidFiles(control)).toHaveLength(SETUID_WAYS.length);
    },
  },

  syscall_filter: {
    async "no call makes a user namespace"(subject) {
      const ways = ["unshare", "clone", "clone3"];
      const { stdout } = await subject.run(ways.map((way) => `./attempt ${way}`).join("; "));
      expect(stdout).toBe("EPERM\nEPERM\nENOSYS\n");
      expect(ways.map((way) => subject.attemptOnHost(way))).toEqual(["ok", "ok", "ok"]);
    },

    async "vsock, io_uring and keyrings, which no namespace covers, are closed"(subject) {
      const ways = ["vsock", "io-uring", "keyring"];
      const { stdout } = await subject.run(ways.map((way) => `./attempt ${way}`).join("; "));
      expect(stdout).toBe("EAFNOSUPPORT\nENOSYS\nENOSYS\n");
      // A host may lack any one of them. The control only makes the socket, and connects it to nothing.
      expect(ways.map((way) => subject.attemptOnHost(way))).toContain("ok");
    },
  },
};
