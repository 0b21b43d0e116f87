import { statfsSync } from "node:fs";
import { RefusalCode, refuse } from "../../refusal/refusal-error.js";

const MIB = 1024 * 1024;

/** Keeps the state directory's filesystem from filling. */
export class DiskGuard {
  constructor(private readonly stateDirectory: string) {}

  /** Call before taking work that needs room. */
  admit(): void {
    const { bavail, blocks, bsize } = statfsSync(this.stateDirectory);
    if (bavail * bsize >= Math.min(256 * MIB, (blocks * bsize) / 16)) return;
    throw refuse(RefusalCode.HOST_DISK_LOW, "the state directory's filesystem is nearly full; destroy workspaces");
  }
}
