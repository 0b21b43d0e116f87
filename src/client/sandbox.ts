import { AgentService } from "../../gen/es/cordon/v1/agent_pb.js";
import { PortService } from "../../gen/es/cordon/v1/port_pb.js";
import { type Sandbox as SandboxRecord, SandboxService } from "../../gen/es/cordon/v1/sandbox_pb.js";
import type { CallOptions, Connection } from "./connection.js";
import { observed } from "./exec-handle.js";
import type { Files } from "./files/files.js";
import { keepLease } from "./keep-lease.js";
import { type ForwardOptions, PortForward } from "./port-forward.js";
import { type CreateOptions, Runner, type WallOptions, wallFields } from "./runner.js";
import { type ShareOptions, toShare } from "./share.js";
import { wholeNumber } from "./whole-number.js";
import { unlessGone, Workspace } from "./workspace.js";

export interface SandboxOptions extends WallOptions, CreateOptions {
  /** What it sees at `/workspace`. Without one, it gets an empty workspace that ends with it. */
  workspace?: Workspace | string;
  cpus?: number;
  memoryMb?: number;
  processes?: number;
  shares?: ShareOptions[];
  /** The lease that the SDK renews while this process lives: a minute unless given. With null, it outlives the process. */
  leaseTtlMs?: number | null;
}

/** The system, as a sandbox has it. */
export interface SandboxInfo {
  kernelVersion: string;
  hostname: string;
  cpus: number;
  memoryBytes: number;
}

const LEASE_TTL_MS = 60_000;
const { createSandbox, getSandbox, renewSandbox, shutdownSandbox } = SandboxService.method;

/** Runs commands in a lasting sandbox, where they see each other's processes, `/tmp` and loopback. */
export class Agent extends Runner {
  constructor(
    connection: Connection,
    private readonly sandbox: string,
  ) {
    super(connection, { sandbox });
  }

  async info(options?: CallOptions): Promise<SandboxInfo> {
    const answer = await this.connection.call(AgentService.method.info, { sandbox: this.sandbox }, options);
    const { kernelVersion, hostname, cpus, memoryBytes } = observed(answer);
    return { kernelVersion, hostname, cpus, memoryBytes: Number(memoryBytes) };
  }
}

/** A lasting sandbox. Disposing of it shuts it down. */
export class Sandbox implements AsyncDisposable {
  readonly id: string;
  readonly agent: Agent;
  /** What it sees at `/workspace`. */
  readonly workspace: Workspace;
  /** The files of that workspace. */
  readonly files: Files;
  readonly #forwards = new Set<PortForward>();
  readonly #stopRenewing: (() => void) | undefined;

  private constructor(
    private readonly connection: Connection,
    record: SandboxRecord,
    leaseTtlMs?: number,
  ) {
    this.id = record.id;
    this.agent = new Agent(connection, record.id);
    this.workspace = new Workspace(connection, record.workspace);
    this.files = this.workspace.files;
    if (leaseTtlMs) this.#stopRenewing = keepLease(leaseTtlMs, (signal) => this.renew(leaseTtlMs, { signal }));
  }

  static async create(connection: Connection, options: SandboxOptions = {}): Promise<Sandbox> {
    const { workspace, cpus, memoryMb, processes, labels, operationId } = options;
    const leaseTtlMs = options.leaseTtlMs === null ? undefined : (options.leaseTtlMs ?? LEASE_TTL_MS);
    const request = {
      ...wallFields(options),
      ...{ cpus, memoryMb, processes, labels, operationId },
      workspace: typeof workspace === "object" ? workspace.id : workspace,
      shares: options.shares?.map(toShare),
      leaseTtlMs: wholeNumber(leaseTtlMs, "lease_ttl_ms"),
    };
    return new Sandbox(connection, observed(await connection.call(createSandbox, request, options)), leaseTtlMs);
  }

  /** Joins a sandbox that exists. Its lease stays with whoever made it. */
  static async open(connection: Connection, id: string, options?: CallOptions): Promise<Sandbox> {
    return new Sandbox(connection, observed(await connection.call(getSandbox, { sandbox: id }, options)));
  }

  async show(options?: CallOptions): Promise<SandboxRecord> {
    return observed(await this.connection.call(getSandbox, { sandbox: this.id }, options));
  }

  async renew(ttlMs: number, options?: CallOptions): Promise<void> {
    await this.connection.call(renewSandbox, { sandbox: this.id, ttlMs: wholeNumber(ttlMs, "ttl_ms") }, options);
  }

  /** Listens on this machine's loopback and carries each connection to `port` inside, until closed or shut down. */
  async forward(port: number, options?: ForwardOptions): Promise<PortForward> {
    const forward = await PortForward.open(this.connection, { sandbox: this.id, port }, options);
    this.#forwards.add(forward);
    return forward;
  }

  /** Resolves once something listens on `port` inside. After `timeoutMs`, 30 s unless given: `sandbox.port-closed`. */
  async waitForPort(port: number, { timeoutMs, signal }: CallOptions & { timeoutMs?: number } = {}): Promise<void> {
    await this.connection.call(PortService.method.waitForPort, { sandbox: this.id, port, timeoutMs }, { signal });
  }

  /** Asks its processes to end, and kills those that remain after `graceMs`: 30 s unless given. */
  async shutdown({ graceMs, signal }: CallOptions & { graceMs?: number } = {}): Promise<void> {
    try {
      await this.connection.call(shutdownSandbox, { sandbox: this.id, graceMs }, { signal });
    } finally {
      this.#stopRenewing?.();
      await Promise.all([...this.#forwards].map((forward) => forward.close()));
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.shutdown().catch(unlessGone);
  }
}
