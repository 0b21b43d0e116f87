import { timestampNow } from "@bufbuild/protobuf/wkt";
import type { Usage } from "../../gen/es/cordon/v1/command_pb.js";
import type { Refusal } from "../../gen/es/cordon/v1/refusal_pb.js";
import { type Sandbox, SandboxSchema, SandboxState } from "../../gen/es/cordon/v1/sandbox_pb.js";
import type { ControlPlane } from "../ledger/control-plane.js";
import type { EventBody, Origin } from "../ledger/event-log.js";
import { RecordTable } from "../store/record-table.js";

/** The rows of sandboxes. Each change of state is one commit with its event, and joins a commit that is under way. */
export class SandboxRecords {
  readonly table: RecordTable<Sandbox>;

  constructor(private readonly plane: ControlPlane) {
    this.table = new RecordTable(plane.store, "sandboxes", "sandbox", SandboxSchema);
    plane.retention.register((nowMs, batch) => this.#sweep(nowMs, batch));
  }

  withLease(record: Sandbox): Sandbox {
    return { ...record, lease: this.plane.leases.read(record.id) };
  }

  starting(origin: Origin, record: Sandbox): void {
    this.table.insert(origin.caller, record, { operation: origin.operationId });
    this.plane.events.append(origin, { kind: "sandbox.starting", resource: record.id });
  }

  running(origin: Origin, record: Sandbox): Sandbox {
    return this.#change(origin, { ...record, state: SandboxState.RUNNING }, "sandbox.created");
  }

  /** Does nothing if it is stopping already, so the first reason stays. */
  stopping(origin: Origin, id: string, refusal?: Refusal): void {
    const record = this.table.get(origin.caller, id);
    if (record.state !== SandboxState.RUNNING) return;
    this.#change(origin, { ...record, state: SandboxState.STOPPING, refusal }, "sandbox.stopping");
  }

  /** `refusal` is recorded if no other reason was. */
  stopped(origin: Origin, id: string, usage?: Usage, refusal?: Refusal): void {
    const record = this.table.get(origin.caller, id);
    if (record.state === SandboxState.STOPPED) return;
    const reason = record.state === SandboxState.STOPPING ? record.refusal : refusal;
    const ended = { ...record, state: SandboxState.STOPPED, usage, refusal: reason, endedAt: timestampNow() };
    this.#change(origin, ended, "sandbox.stopped");
  }

  #change(origin: Origin, record: Sandbox, kind: EventBody["kind"]): Sandbox {
    this.plane.store.transaction(() => {
      this.table.update(record, { ended_at: record.endedAt ? Date.now() : null });
      if (record.state !== SandboxState.RUNNING) this.plane.leases.revoke(record.id);
      this.plane.events.append(origin, { kind, resource: record.id, refusal: record.refusal });
    });
    return record;
  }

  #sweep(nowMs: number, batch: number): number {
    const { execRetentionMs, maxStoredExecs } = this.plane.settings;
    const expired = this.plane.store.all<{ id: string }>(
      `SELECT id FROM (SELECT id, rowid AS position, ended_at FROM sandboxes WHERE ended_at IS NOT NULL ORDER BY ended_at LIMIT ?)
       WHERE ended_at < ? OR position <= (SELECT max(rowid) FROM sandboxes) - ?`,
      batch,
      nowMs - execRetentionMs,
      maxStoredExecs,
    );
    for (const { id } of expired) this.table.remove(id);
    return expired.length;
  }
}
