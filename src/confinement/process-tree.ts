import type { SpawnOptions } from "../guest/guest-process.js";

/** The kernel's counts for a tree. One that this kernel does not keep is absent. */
export interface Counters {
  cpuMs?: number;
  memoryBytes?: number;
  peakMemoryBytes?: number;
  processes?: number;
  peakProcesses?: number;
  /** Processes that were killed for lack of memory. */
  memoryKills?: number;
  /** Forks that were refused. */
  refusedForks?: number;
}

/** A command and all that it starts, however they detach. The kernel keeps the membership. */
export interface ProcessTree {
  /** Calls `spawn` with the options that make a new process a member. */
  admit<T>(spawn: (membership: SpawnOptions) => T): T;
  counters(): Promise<Counters>;
  /** Signals each member once. */
  signal(number: number): Promise<void>;
  /** Resolves when no member is left. */
  kill(): Promise<void>;
  /** Where a kill can take the init along: whether one did, asked when the init is lost while the command runs. */
  killedWithInit?(): Promise<boolean>;
  /** The host's processes that do this tree's work. */
  hostPids(): number[];
  /** Removes the tree if it has no members, and says whether it is gone. */
  removeIfEmpty(): Promise<boolean>;
}
