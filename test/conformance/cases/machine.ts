import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { proc, qemuOf } from "../../support/qemu-of.js";
import type { Cases } from "../subject.js";

const BOOT_ID = "/proc/sys/kernel/random/boot_id";

export const machine: Cases = {
  own_kernel: {
    async "each sandbox has a kernel, random bytes and a correct clock of its own"(subject) {
      const { run } = await subject.workspace();
      const look = `cat ${BOOT_ID}; od -An -v -tx8 -w8 -N256 /dev/urandom; date +%s >&2`;
      const words = [readFileSync(BOOT_ID, "utf8").trim()];
      for (const _ of ["first", "second"]) {
        const before = Date.now();
        const { stdout, stderr } = await run(look);
        expect(Number(stderr)).toBeGreaterThanOrEqual(Math.floor(before / 1000) - 1);
        expect(Number(stderr)).toBeLessThanOrEqual(Date.now() / 1000);
        words.push(...stdout.trim().split(/\s+/));
      }
      expect(new Set(words).size).toBe(1 + 2 * 33);
    },
  },

  vm_accelerator: {
    async "names what runs the guest's instructions"(subject) {
      const mapped = proc(qemuOf((await subject.sandbox()).id), "maps");
      expect(mapped).toContain("qemu-system");
      expect(subject.facts.vmAccelerator).toBe(mapped.includes("kvm-vcpu") ? "kvm" : "tcg");
    },
  },
};
