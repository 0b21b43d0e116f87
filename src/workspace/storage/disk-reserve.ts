import { closeSync, openSync, statSync, truncateSync } from "node:fs";
import { allocate } from "../../host/file-space.js";

/** It is given up a part at a time, because a command that still writes takes whatever is freed. */
const PARTS = 4;

/** A file that holds room for the store. */
export class DiskReserve {
  #held: number;

  constructor(
    private readonly path: string,
    readonly bytes: number,
  ) {
    this.#held = statSync(path, { throwIfNoEntry: false })?.size ?? 0;
  }

  get missing(): number {
    return Math.max(this.bytes - this.#held, 0);
  }

  take(): void {
    const fd = openSync(this.path, "a", 0o600);
    try {
      if (allocate(fd, this.bytes)) this.#held = this.bytes;
      else truncateSync(this.path, this.#held);
    } finally {
      closeSync(fd);
    }
  }

  /** Says whether anything was left to give. */
  givePart(): boolean {
    if (this.#held === 0) return false;
    this.#held = Math.max(this.#held - Math.max(Math.ceil(this.bytes / PARTS), 4096), 0);
    truncateSync(this.path, this.#held);
    return true;
  }
}
