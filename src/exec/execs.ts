import type { DescMethod } from "@bufbuild/protobuf";
import { timestampNow } from "@bufbuild/protobuf/wkt";
import { type Exec, type ExecRequest, ExecState, type ListExecsRequest } from "../../gen/es/cordon/v1/exec_pb.js";
import type { Refusal } from "../../gen/es/cordon/v1/refusal_pb.js";
import { ceilingsOf, underCeiling } from "../auth/ceilings-of.js";
import type { Command, Outcome } from "../confinement/command/command.js";
import type { ControlPlane } from "../ledger/control-plane.js";
import type { RunningOperation } from "../ledger/running-operation.js";
import type { Machine } from "../machine/machine.js";
import { RefusalCode, RefusalError, refusal, refusalOf, refuse } from "../refusal/refusal-error.js";
import type { Caller } from "../store/caller.js";
import { checkRequest } from "./check-request.js";
import { ExecQueue } from "./exec-queue.js";
import { ExecTable, type RecordedBytes, withoutOutput } from "./exec-table.js";
import { RecentOutput } from "./output/recent-output.js";
import type { Place, Places } from "./place.js";
import { type Manner, RunningExec } from "./running-exec.js";

const DEFAULT_RECORD_BYTES = 1024 * 1024;

const WITHDRAWN = "its caller left before its turn; send it again";

/** Retriable, so that a caller who only lost the connection keeps the operation id. */
const withdrawn = (): RefusalError => refuse(RefusalCode.EXEC_CAPACITY, WITHDRAWN);

export interface ExecCall {
  caller: Caller;
  method: DescMethod;
  request: ExecRequest;
  /** Withdraws an exec that is not yet accepted. From then on, it belongs to the daemon. */
  signal: AbortSignal;
}

/** Starts execs, and records how they end. */
export class Execs {
  /** Names the disk as the bound of a command that failed on this workspace, if it was. */
  diskLimitHit: (workspace: string, sinceMs: number) => Promise<Refusal | undefined> = async () => undefined;
  readonly table: ExecTable;
  readonly recent = new RecentOutput();
  readonly queue: ExecQueue;
  readonly #running = new Map<string, RunningExec>();
  #stopped: RefusalError | undefined;

  constructor(
    private readonly plane: ControlPlane,
    private readonly machine: Machine,
    private readonly places: { workspace: Places; sandbox: Places },
  ) {
    this.table = new ExecTable(plane.store, plane.settings);
    this.queue = new ExecQueue(plane.settings);
    plane.retention.register((nowMs, batch) => this.table.sweep(nowMs, batch));
  }

  /** Marks what the last daemon left running. Call it before any request. */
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

  /** Resolves with the exec's id once its program runs. A retry of the same operation gets the same exec. */
  start(call: ExecCall, manner: Manner): Promise<string> {
    return this.plane.ledger
      .start(
        call,
        (operation) => this.#begin(operation, call, manner),
        async (id) => {
          await this.#running.get(id)?.started;
          return id;
        },
      )
      .catch((error) => {
        // This is a retry, and the attempt that it waited for has lost its connection.
        if (refusalOf(error).message === WITHDRAWN && !call.signal.aborted) return this.start(call, manner);
        throw error;
      });
  }

  /** The exec, while it or anything that it left behind runs. */
  live(caller: Caller, id: string): RunningExec | undefined {
    const exec = this.#running.get(id);
    return exec?.caller.name === caller.name ? exec : undefined;
  }

  running(): Iterable<RunningExec> {
    return this.#running.values();
  }

  /** Its record without live usage, which takes no wait. `field` is what the request calls the id. */
  record(caller: Caller, id: string, field = "exec"): Exec {
    return this.live(caller, id)?.record ?? this.#stored(this.table.records.get(caller, id, field));
  }

  async get(caller: Caller, id: string, field = "exec"): Promise<Exec> {
    return this.live(caller, id)?.observe() ?? this.record(caller, id, field);
  }

  async wait(caller: Caller, id: string, signal: AbortSignal): Promise<Exec> {
    const exec = this.live(caller, id);
    if (!exec) return this.record(caller, id);
    await exec.until(signal);
    return exec.record;
  }

  list(caller: Caller, request: ListExecsRequest): { execs: Exec[]; nextCursor: string } {
    const { workspace, sandbox } = request;
    const { records, nextCursor } = this.table.records.page(caller, request, { workspace, sandbox });
    return { execs: records.map((record) => this.#running.get(record.id)?.record ?? this.#stored(record)), nextCursor };
  }

  /** Refuses every exec that has not yet been accepted, those that wait their turn included. */
  stopTaking(reason: Refusal): void {
    this.#stopped = new RefusalError(reason);
    this.queue.turnAwayAll(this.#stopped);
  }

  async endAll(reason: Refusal): Promise<void> {
    const execs = [...this.#running.values()];
    for (const exec of execs) exec.end(reason);
    await Promise.all(execs.map((exec) => exec.settled));
  }

  /** A row that says running, with nothing running, is one whose end the store could not take. */
  #stored(record: Exec): Exec {
    return record.state === ExecState.RUNNING ? unknown(record) : record;
  }

  async #begin(operation: RunningOperation, { caller, request, signal }: ExecCall, manner: Manner): Promise<string> {
    checkRequest(request);
    if (request.factsDigest) await this.machine.checkDigest(request.factsDigest);
    const ceilings = ceilingsOf(this.plane.settings, caller);
    if (ceilings) this.recent.checkRoom(caller, ceilings.bufferedBytes);
    const recordBytes = underCeiling("output_bytes", request.outputBytes, ceilings?.outputBytes, DEFAULT_RECORD_BYTES);
    await this.queue.enter(caller, signal, ceilings).catch((error) => {
      throw signal.aborted ? withdrawn() : error;
    });
    const exec = new RunningExec(caller, request, manner, operation.operationId, recordBytes);
    let place: Place | undefined;
    const leave = (): void => {
      place?.leave();
      this.queue.leave(caller);
    };
    try {
      const waited = manner === "streamed" || manner === "awaited";
      place = await this.places[request.sandbox ? "sandbox" : "workspace"].reserve(
        caller,
        request,
        waited,
        exec,
        ceilings,
      );
      if (this.#stopped) throw this.#stopped;
      if (signal.aborted) throw withdrawn();
      exec.assign(place);
      this.#accept(operation, exec);
    } catch (error) {
      leave();
      exec.settle(exec.endedWith({ refusal: refusalOf(error) }));
      throw error;
    }

    let command: Command;
    try {
      command = await exec.start(place, request);
    } catch (error) {
      leave();
      this.#finish(operation, exec, { refusal: refusalOf(error) });
      this.#running.delete(exec.id);
      throw error;
    }
    void command.ended.then(async (outcome) => {
      if (outcome.exit?.status.case === "code" && outcome.exit.status.value !== 0 && !outcome.refusal) {
        const startedAt = Date.now() - (outcome.usage.wallMs ?? 0);
        outcome.refusal = await this.diskLimitHit(exec.record.workspace, startedAt).catch(() => undefined);
      }
      leave();
      this.#finish(operation, exec, outcome);
      await command.vacated;
      this.#running.delete(exec.id);
    });
    return exec.id;
  }

  #accept(operation: RunningOperation, exec: RunningExec): void {
    const { record } = exec;
    operation.accept(record.id, () => {
      this.table.records.insert(exec.caller, record, { workspace: record.workspace, sandbox: record.sandbox });
      const details = { workspace: record.workspace, ...(record.sandbox && { sandbox: record.sandbox }) };
      this.plane.events.append(operation, { kind: "exec.accepted", resource: record.id, details });
      this.plane.store.afterCommit(() => this.#running.set(record.id, exec));
    });
  }

  /** Nobody hears of the end before it is stored. On a full disk the output gives way to the outcome. */
  #finish(operation: RunningOperation, exec: RunningExec, outcome: Partial<Outcome>): void {
    const whole = exec.endedWith(outcome);
    const bytes = { stdout: exec.output.recorded("stdout"), stderr: exec.output.recorded("stderr") };
    const record =
      this.#tryToStore(operation, whole, bytes) ??
      this.#tryToStore(operation, withoutOutput(whole)) ??
      this.#giveUp(operation, whole);
    if (record.stdout?.droppedBytes || record.stderr?.droppedBytes) this.recent.keep(exec.caller, exec.id, exec.output);
    exec.settle(record);
  }

  #tryToStore(operation: RunningOperation, record: Exec, bytes?: RecordedBytes): Exec | undefined {
    const { id, exit, state, refusal } = record;
    const write = (): void => {
      this.table.end(record, bytes);
      const details = {
        state: ExecState[state].toLowerCase(),
        ...(exit && { [`${exit.status.case}`]: `${exit.status.value}` }),
      };
      this.plane.events.append(operation, { kind: "exec.ended", resource: id, refusal, details });
    };
    try {
      if (refusal && !exit) operation.fail(refusal, write);
      else operation.end(write);
      return record;
    } catch (err) {
      this.plane.log.error({ exec: id, err }, "cannot store the end of an exec");
      return undefined;
    }
  }

  #giveUp(operation: RunningOperation, record: Exec): Exec {
    try {
      operation.fail(OUTCOME_UNKNOWN);
    } catch {
      // The row still says running, which reads as unknown.
    }
    return unknown(withoutOutput(record));
  }
}

const OUTCOME_UNKNOWN = refusal(
  RefusalCode.OPERATION_OUTCOME_UNKNOWN,
  "the daemon could not record how this command ended, and will not run it again; check its effects before you do",
);

function unknown(record: Exec): Exec {
  return { ...record, state: ExecState.UNKNOWN, exit: undefined, refusal: OUTCOME_UNKNOWN };
}
