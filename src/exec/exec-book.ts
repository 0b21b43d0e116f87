import { timestampNow } from "@bufbuild/protobuf/wkt";
import { type Exec, ExecState } from "../../gen/es/cordon/v1/exec_pb.js";
import type { ControlPlane } from "../ledger/control-plane.js";
import type { RunningOperation } from "../ledger/running-operation.js";
import { RefusalCode, refusal } from "../refusal/refusal-error.js";
import { type ExecTable, type RecordedBytes, withoutOutput } from "./exec-table.js";

const OUTCOME_UNKNOWN = refusal(
  RefusalCode.OPERATION_OUTCOME_UNKNOWN,
  "the daemon could not record how this command ended, and will not run it again; check its effects before you do",
);

export function unknown(record: Exec): Exec {
  return { ...record, state: ExecState.UNKNOWN, exit: undefined, refusal: OUTCOME_UNKNOWN };
}

/** The two commits of an exec, each with its ledger row and its event. */
export class ExecBook {
  constructor(
    private readonly plane: ControlPlane,
    private readonly table: ExecTable,
  ) {}

  /** Marks what the last daemon left running. */
  recover(): void {
    this.plane.store.transaction(() => {
      for (const { caller, record } of this.table.records.inState(ExecState.RUNNING)) {
        const lost = { ...unknown(record), endedAt: timestampNow() };
        this.table.end(lost);
        const origin = { caller, operationId: record.operationId };
        this.plane.events.append(origin, { kind: "exec.unknown", resource: record.id, refusal: lost.refusal });
      }
    });
  }

  /** Call it inside a transaction. */
  accept(operation: RunningOperation, record: Exec): void {
    const { id, workspace, sandbox } = record;
    operation.accept(id, () => {
      this.table.records.insert(operation.caller, record, { workspace, sandbox });
      const details = { workspace, ...(sandbox && { sandbox }) };
      this.plane.events.append(operation, { kind: "exec.accepted", resource: id, details });
    });
  }

  /** Gives the record as it was stored. On a full disk the output gives way to the outcome. */
  async end(operation: RunningOperation, record: Exec, bytes: RecordedBytes): Promise<Exec> {
    if (await this.#tryToEnd(operation, record, bytes)) return record;
    const bare = withoutOutput(record);
    if (await this.#tryToEnd(operation, bare)) return bare;
    try {
      operation.fail(OUTCOME_UNKNOWN);
    } catch {
      // The row still says running, which reads as unknown.
    }
    return unknown(bare);
  }

  async #tryToEnd(operation: RunningOperation, record: Exec, bytes?: RecordedBytes): Promise<boolean> {
    const { id, exit, state, refusal } = record;
    const write = (): void => {
      this.table.end(record, bytes);
      const status = exit && { [`${exit.status.case}`]: `${exit.status.value}` };
      const details = { state: ExecState[state].toLowerCase(), ...status };
      this.plane.events.append(operation, { kind: "exec.ended", resource: id, refusal, details });
    };
    try {
      // A failure commits by itself, because it settles its operation whether or not the store takes it.
      if (refusal && !exit) operation.fail(refusal, write);
      else await this.plane.store.together(() => operation.end(write));
      return true;
    } catch (err) {
      this.plane.log.error({ exec: id, err }, "cannot store the end of an exec");
      return false;
    }
  }
}
