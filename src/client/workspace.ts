import { type Workspace as WorkspaceRecord, WorkspaceService } from "../../gen/es/cordon/v1/workspace_pb.js";
import type { CallOptions, Connection } from "./connection.js";
import { CordonError } from "./cordon-error.js";
import { observed } from "./exec-handle.js";
import { Files } from "./files/files.js";
import { keepLease } from "./keep-lease.js";
import { type CreateOptions, Runner } from "./runner.js";
import { wholeNumber } from "./whole-number.js";

export interface ForkOptions extends CreateOptions {
  /** Hold it under a lease of this length, which the SDK renews while this process lives. Without one, it stays. */
  leaseTtlMs?: number;
}

export interface WorkspaceOptions extends ForkOptions {
  /** A quota that the kernel enforces. */
  storage?: { maxBytes?: number; maxInodes?: number };
}

const { createWorkspace, destroyWorkspace, forkWorkspace, getWorkspace, renewWorkspace } = WorkspaceService.method;

/** A durable directory. Each command run on it gets a fresh sandbox. Disposing of it destroys it. */
export class Workspace extends Runner implements AsyncDisposable {
  readonly files: Files;
  readonly #stopRenewing: (() => void) | undefined;

  constructor(
    connection: Connection,
    readonly id: string,
    leaseTtlMs?: number,
  ) {
    super(connection, { workspace: id });
    this.files = new Files(connection, { workspace: id });
    if (leaseTtlMs) this.#stopRenewing = keepLease(leaseTtlMs, (signal) => this.renew(leaseTtlMs, { signal }));
  }

  static async create(connection: Connection, options: WorkspaceOptions = {}): Promise<Workspace> {
    const storage = options.storage && {
      maxBytes: wholeNumber(options.storage.maxBytes, "storage.max_bytes"),
      maxInodes: wholeNumber(options.storage.maxInodes, "storage.max_inodes"),
    };
    const { workspace } = await connection.call(createWorkspace, { ...sharedFields(options), storage }, options);
    return new Workspace(connection, workspace, options.leaseTtlMs);
  }

  async show(options?: CallOptions): Promise<WorkspaceRecord> {
    return observed(await this.connection.call(getWorkspace, { workspace: this.id }, options));
  }

  /** Makes an independent copy. */
  async fork(options: ForkOptions = {}): Promise<Workspace> {
    const copy = await this.connection.call(forkWorkspace, { ...sharedFields(options), workspace: this.id }, options);
    return new Workspace(this.connection, copy.workspace, options.leaseTtlMs);
  }

  async renew(ttlMs: number, options?: CallOptions): Promise<void> {
    await this.connection.call(renewWorkspace, { workspace: this.id, ttlMs: wholeNumber(ttlMs, "ttl_ms") }, options);
  }

  /** Removes it and its files. While something runs there this is `workspace.busy`, unless forced. */
  async destroy({ force, signal }: CallOptions & { force?: boolean } = {}): Promise<void> {
    await this.connection.call(destroyWorkspace, { workspace: this.id, force }, { signal });
    this.#stopRenewing?.();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#stopRenewing?.();
    await this.destroy({ force: true }).catch(unlessGone);
  }
}

function sharedFields({ labels, operationId, leaseTtlMs }: ForkOptions) {
  return { labels, operationId, leaseTtlMs: wholeNumber(leaseTtlMs, "lease_ttl_ms") };
}

/** Disposing of what no longer exists has nothing left to do. */
export function unlessGone(error: unknown): void {
  if (!(error instanceof CordonError && error.code === "resource.not-found")) throw error;
}
