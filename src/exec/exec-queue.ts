import type { Settings } from "../host/settings.js";
import { RefusalCode, type RefusalError, refuse } from "../refusal/refusal-error.js";

/** Servers and sessions keep their turns for ever, so nobody waits without end. */
const MOST_WAIT_MS = 30_000;

interface Waiter {
  proceed(): void;
  turnAway(error: RefusalError): void;
}

const full = (why: string): RefusalError => refuse(RefusalCode.EXEC_CAPACITY, `${why}; retry when some have ended`);

/** Caps how many execs run at once. Those past the cap wait their turn, up to a bound. */
export class ExecQueue {
  readonly #waiting = new Set<Waiter>();
  #running = 0;

  constructor(private readonly settings: Pick<Settings, "maxRunningExecs" | "maxQueuedExecs">) {}

  /** Resolves when it is the caller's turn, which they end with `leave`. */
  async enter(signal: AbortSignal): Promise<void> {
    const { maxRunningExecs, maxQueuedExecs } = this.settings;
    if (this.#running < maxRunningExecs) {
      this.#running++;
      return;
    }
    if (this.#waiting.size >= maxQueuedExecs) throw full(`${maxRunningExecs} execs run and ${maxQueuedExecs} wait`);
    await new Promise<void>((resolve, reject) => {
      const settle = (how: () => void): void => {
        this.#waiting.delete(waiter);
        clearTimeout(timer);
        signal.removeEventListener("abort", giveUp);
        how();
      };
      const waiter: Waiter = { proceed: () => settle(resolve), turnAway: (error) => settle(() => reject(error)) };
      const giveUp = (): void => waiter.turnAway(full(`${maxRunningExecs} execs run, and none ended in time`));
      const timer = setTimeout(giveUp, signal.aborted ? 0 : MOST_WAIT_MS);
      signal.addEventListener("abort", giveUp);
      this.#waiting.add(waiter);
    });
  }

  leave(): void {
    const [next] = this.#waiting;
    if (next) next.proceed();
    else this.#running--;
  }

  turnAwayAll(error: RefusalError): void {
    for (const waiter of this.#waiting) waiter.turnAway(error);
  }
}
