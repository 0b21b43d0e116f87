import type { Ceilings } from "../host/ceilings.js";
import type { Settings } from "../host/settings.js";
import { RefusalCode, type RefusalError, refuse } from "../refusal/refusal-error.js";
import type { Caller } from "../store/caller.js";

/** Servers and sessions keep their turns for ever, so nobody waits without end. */
const MOST_WAIT_MS = 30_000;

type Share = Pick<Ceilings, "runningExecs" | "queuedExecs">;
const UNBOUNDED: Share = { runningExecs: Number.POSITIVE_INFINITY, queuedExecs: Number.POSITIVE_INFINITY };

interface Waiter {
  proceed(): void;
  turnAway(error: RefusalError): void;
}

/** One caller's execs. */
interface Lane {
  share: Share;
  running: number;
  /** When it was last given a turn, counted in turns. */
  served: number;
  waiting: Set<Waiter>;
}

const full = (why: string): RefusalError => refuse(RefusalCode.EXEC_CAPACITY, `${why}; retry when some have ended`);

/**
 * Caps how many execs run at once, in all and for each caller. Those past a cap wait, up to a bound. A free turn goes
 * to the caller that has the fewest, and a full queue makes room at the cost of the caller that has the most in it.
 */
export class ExecQueue {
  readonly #lanes = new Map<string, Lane>();
  #running = 0;
  #turns = 0;

  constructor(private readonly settings: Pick<Settings, "maxRunningExecs" | "maxQueuedExecs">) {}

  get running(): number {
    return this.#running;
  }

  get waiting(): number {
    return [...this.#lanes.values()].reduce((sum, lane) => sum + lane.waiting.size, 0);
  }

  /** Resolves when it is the caller's turn, which they end with `leave`. */
  async enter({ name }: Caller, signal: AbortSignal, share: Share = UNBOUNDED): Promise<void> {
    const lane = this.#lanes.get(name) ?? { share, running: 0, served: 0, waiting: new Set() };
    this.#lanes.set(name, lane);
    if (this.#running < this.settings.maxRunningExecs && lane.running < share.runningExecs) return this.#begin(lane);
    if (lane.waiting.size >= share.queuedExecs) {
      throw full(`this caller has ${lane.running} execs running and ${lane.waiting.size} waiting`);
    }
    if (this.waiting >= this.settings.maxQueuedExecs) this.#makeRoomFor(lane);
    await new Promise<void>((resolve, reject) => {
      const settle = (how: () => void): void => {
        lane.waiting.delete(waiter);
        clearTimeout(timer);
        signal.removeEventListener("abort", giveUp);
        how();
      };
      const waiter: Waiter = { proceed: () => settle(resolve), turnAway: (error) => settle(() => reject(error)) };
      const giveUp = (): void => waiter.turnAway(full("as many execs run as may, and none ended in time"));
      const timer = setTimeout(giveUp, signal.aborted ? 0 : MOST_WAIT_MS);
      signal.addEventListener("abort", giveUp);
      lane.waiting.add(waiter);
    });
  }

  leave({ name }: Caller): void {
    (this.#lanes.get(name) as Lane).running--;
    this.#running--;
    const [next] = [...this.#lanes.values()]
      .filter(({ waiting, running, share }) => waiting.size > 0 && running < share.runningExecs)
      .sort((a, b) => a.running - b.running || a.served - b.served);
    if (!next) return;
    this.#begin(next);
    const [first] = next.waiting;
    first?.proceed();
  }

  turnAwayAll(error: RefusalError): void {
    for (const { waiting } of this.#lanes.values()) for (const waiter of waiting) waiter.turnAway(error);
  }

  #begin(lane: Lane): void {
    this.#running++;
    lane.running++;
    lane.served = ++this.#turns;
  }

  #makeRoomFor(lane: Lane): void {
    const error = full(`${this.#running} execs run and ${this.settings.maxQueuedExecs} wait`);
    const longest = [...this.#lanes.values()].reduce((a, b) => (b.waiting.size > a.waiting.size ? b : a));
    if (longest.waiting.size <= lane.waiting.size + 1) throw error;
    [...longest.waiting].at(-1)?.turnAway(error);
  }
}
