import type { MessageInitShape } from "@bufbuild/protobuf";
import type { ExecRequest } from "../../gen/es/cordon/v1/exec_pb.js";
import type { Refusal } from "../../gen/es/cordon/v1/refusal_pb.js";
import {
  type CreateSandboxRequest,
  type ListSandboxesRequest,
  type RenewSandboxRequest,
  type Sandbox,
  type SandboxSchema,
  SandboxService,
  SandboxState,
  type ShutdownSandboxRequest,
} from "../../gen/es/cordon/v1/sandbox_pb.js";
import { ceilingsOf } from "../auth/ceilings-of.js";
import type { Egress } from "../egress/egress.js";
import type { Gateway } from "../egress/gateway.js";
import type { Occupant, Place, Places } from "../exec/place.js";
import type { Ceilings } from "../host/ceilings.js";
import { deferred } from "../host/deferred.js";
import type { ControlPlane } from "../ledger/control-plane.js";
import type { Origin } from "../ledger/event-log.js";
import type { RunningOperation } from "../ledger/running-operation.js";
import type { Machine } from "../machine/machine.js";
import { RefusalCode, RefusalError, refusal, refusalOf, refuse } from "../refusal/refusal-error.js";
import type { Caller } from "../store/caller.js";
import type { Workspaces } from "../workspace/workspaces.js";
import { describeSandbox, profileOf } from "./describe-sandbox.js";
import { LiveSandbox } from "./live-sandbox.js";
import { SandboxRecords } from "./sandbox-records.js";

type Answer = { sandbox?: string; observation?: MessageInitShape<typeof SandboxSchema> };

/** A sandbox from its acceptance to its stored end. */
interface Entry {
  readonly origin: Origin;
  readonly record: Sandbox;
  /** Resolves once it is open and holds its workspace, and rejects if it never will. */
  readonly opened: Promise<LiveSandbox>;
  live?: LiveSandbox;
  releaseWorkspace?: () => void;
  ended?: Promise<void>;
}

const DEFAULT_GRACE_MS = 30_000;
const rpc = SandboxService.method;

/** Lasting sandboxes. */
export class Sandboxes implements Places {
  readonly #records: SandboxRecords;
  readonly #entries = new Map<string, Entry>();
  #stopped: RefusalError | undefined;

  constructor(
    private readonly plane: ControlPlane,
    private readonly machine: Machine,
    private readonly workspaces: Workspaces,
    private readonly egress: Egress,
    private readonly hidden: () => readonly string[],
  ) {
    this.#records = new SandboxRecords(plane);
    plane.leases.onExpiry("sandbox", (origin, id) => {
      const reason = refusal(RefusalCode.LEASE_EXPIRED, `the lease of sandbox ${id} ran out; renew it sooner`);
      plane.events.append(origin, { kind: "sandbox.expired", resource: id, refusal: reason });
      this.#records.stopping(origin, id, reason);
      plane.store.afterCommit(() => void this.#end(id, reason, 0, origin));
    });
  }

  get count(): number {
    return this.#entries.size;
  }

  /** Records the end of the sandboxes that died with the last daemon. Call it after the workspaces have recovered. */
  async recover(): Promise<void> {
    const reason = refusal(RefusalCode.HOST_FAILURE, "the daemon died, and its sandboxes with it; create another");
    for (const state of [SandboxState.STARTING, SandboxState.RUNNING, SandboxState.STOPPING]) {
      for (const { caller, record, columns } of this.#records.table.inState(state)) {
        const origin = { caller, operationId: String(columns.operation) };
        if (record.ownsWorkspace) await this.workspaces.destroyOwned(origin, record.workspace);
        this.plane.store.clearing(() => this.#records.stopped(origin, record.id, undefined, reason));
      }
    }
  }

  create(caller: Caller, request: CreateSandboxRequest): Promise<Answer> {
    return this.plane.ledger.perform({ caller, method: rpc.createSandbox, request }, async (operation) => {
      await this.machine.checkDigest(request.factsDigest);
      if (request.workspace) this.workspaces.get(caller, request.workspace);
      const ceilings = ceilingsOf(this.plane.settings, caller);
      const record = describeSandbox(request, this.hidden(), ceilings);
      const subject = { caller, operationId: operation.operationId, resource: record.id };
      const gateway = record.allow.length > 0 ? this.egress.gateway(subject, record.allow, true) : undefined;
      await this.machine.admit(profileOf(record, ""));
      if (this.#stopped) throw this.#stopped;
      this.#checkRoom(caller, ceilings);
      if (record.ownsWorkspace) this.workspaces.checkRoom(caller);
      operation.accept(record.id, () => this.#records.starting(operation, record));
      return this.#open(operation, record, request.leaseTtlMs, gateway);
    });
  }

  get(caller: Caller, id: string): Sandbox {
    return this.#records.withLease(this.#records.table.get(caller, id));
  }

  list(caller: Caller, request: ListSandboxesRequest): { sandboxes: Sandbox[]; nextCursor: string } {
    const { records, nextCursor } = this.#records.table.page(caller, request);
    return { sandboxes: records.map((record) => this.#records.withLease(record)), nextCursor };
  }

  renew(caller: Caller, request: RenewSandboxRequest): Promise<Answer> {
    const { sandbox, ttlMs } = request;
    return this.plane.ledger.perform({ caller, method: rpc.renewSandbox, request }, (operation) => {
      this.running(caller, sandbox);
      return operation.complete(sandbox, () => {
        this.plane.leases.grant(operation, "sandbox", sandbox, ttlMs);
        this.plane.events.append(operation, {
          kind: "sandbox.renewed",
          resource: sandbox,
          details: { ttl_ms: `${ttlMs}` },
        });
        return { sandbox, observation: this.get(caller, sandbox) };
      });
    });
  }

  shutdown(caller: Caller, request: ShutdownSandboxRequest): Promise<Answer> {
    const { sandbox, graceMs = DEFAULT_GRACE_MS } = request;
    return this.plane.ledger.perform({ caller, method: rpc.shutdownSandbox, request }, async (operation) => {
      this.get(caller, sandbox);
      await this.#entries.get(sandbox)?.opened.catch(() => {});
      operation.accept(sandbox, () => this.#records.stopping(operation, sandbox));
      const reason = refusal(RefusalCode.SANDBOX_SHUT_DOWN, `sandbox ${sandbox} was shut down`);
      await this.#end(sandbox, reason, graceMs, operation);
      return operation.complete(sandbox, () => ({ sandbox, observation: this.get(caller, sandbox) }));
    });
  }

  /** The open sandbox, if there is one, even while it stops. */
  live(caller: Caller, id: string): LiveSandbox | undefined {
    const entry = this.#entries.get(id);
    return entry?.origin.caller.name === caller.name ? entry.live : undefined;
  }

  /** Refuses a sandbox that takes no work. */
  running(caller: Caller, id: string): LiveSandbox {
    const live = this.live(caller, id);
    if (live?.takesExecs) return live;
    const { state, refusal: why } = this.get(caller, id);
    const what = state === SandboxState.STARTING ? "is still starting" : `has ended${why ? ` (${why.code})` : ""}`;
    throw refuse(RefusalCode.SANDBOX_NOT_RUNNING, `sandbox ${id} ${what}; use one that runs`, "sandbox");
  }

  async reserve(
    caller: Caller,
    request: ExecRequest,
    waited: boolean,
    occupant: Occupant,
    ceilings?: Ceilings,
  ): Promise<Place> {
    if (request.tty) await this.machine.admit(this.running(caller, request.sandbox).enclosure.profile, true);
    return this.running(caller, request.sandbox).place(request, waited, occupant, ceilings);
  }

  async endAll(reason: Refusal): Promise<void> {
    this.#stopped = new RefusalError(reason);
    await Promise.all([...this.#entries.keys()].map((id) => this.#end(id, reason, 0)));
  }

  #checkRoom({ name }: Caller, ceilings: Ceilings | undefined): void {
    const full = (why: string): RefusalError =>
      refuse(RefusalCode.SANDBOX_CAPACITY, `${why}; shut one down, or retry later`);
    const { maxSandboxes } = this.plane.settings;
    if (this.count >= maxSandboxes) throw full(`${maxSandboxes} sandboxes run`);
    if (!ceilings) return;
    const own = [...this.#entries.values()].filter(({ origin }) => origin.caller.name === name).length;
    if (own >= ceilings.sandboxes) throw full(`this caller may have ${ceilings.sandboxes} sandboxes`);
  }

  async #open(operation: RunningOperation, record: Sandbox, ttlMs?: bigint, gateway?: Gateway): Promise<Answer> {
    const { id, workspace } = record;
    const opening = deferred<LiveSandbox>();
    const { caller, operationId } = operation;
    const entry: Entry = { origin: { caller, operationId }, record, opened: opening.promise };
    this.#entries.set(id, entry);
    try {
      if (record.ownsWorkspace) await this.workspaces.createOwned(operation, workspace, { sandbox: id });
      const held = this.workspaces.hold(caller, workspace, async (reason) => {
        void this.#end(id, reason, 0);
        // Not the whole end, which may itself wait for this workspace to go.
        await entry.opened.then((live) => live.halt(reason, 0)).catch(() => {});
      });
      entry.releaseWorkspace = held.release;
      const live = new LiveSandbox(await this.machine.open(profileOf(record, held.path), id), workspace, gateway);
      entry.live = live;
      await gateway?.attach(live.enclosure.guest);
      const answer = operation.complete(id, () => {
        const running = this.#records.running(operation, record);
        const lease = ttlMs ? this.plane.leases.grant(operation, "sandbox", id, ttlMs) : undefined;
        return { sandbox: id, observation: { ...running, lease } };
      });
      opening.resolve(live);
      void live.enclosure.guest.channel.closed.then((error) => entry.ended ?? this.#end(id, refusalOf(error), 0));
      return answer as Answer;
    } catch (error) {
      opening.reject(error);
      await this.#end(id, refusalOf(error), 0);
      throw error;
    }
  }

  /** Never rejects. What cannot be stored keeps its row, and the next start finishes it. */
  async #end(id: string, reason: Refusal, graceMs: number, by?: Origin): Promise<void> {
    const entry = this.#entries.get(id);
    if (!entry) return;
    const origin = by ?? entry.origin;
    const logged = (step: () => unknown): Promise<unknown> =>
      (async () => step())().catch((err) => this.plane.log.error({ sandbox: id, err }, "cannot end a sandbox cleanly"));
    await entry.opened.catch(() => {});
    void logged(() => this.#records.stopping(origin, id, reason));
    const halted = entry.live?.halt(reason, graceMs);
    entry.ended ??= (async () => {
      await logged(() => halted);
      const usage = await halted?.catch(() => undefined);
      entry.releaseWorkspace?.();
      if (entry.record.ownsWorkspace) await logged(() => this.workspaces.destroyOwned(origin, entry.record.workspace));
      await logged(() => this.#records.stopped(origin, id, usage, reason));
      this.#entries.delete(id);
    })();
    await entry.ended;
  }
}
