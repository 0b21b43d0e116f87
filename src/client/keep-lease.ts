import { CordonError } from "./cordon-error.js";

const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Renews a lease at each third of its length until the returned function is called. It keeps no process alive. */
export function keepLease(ttlMs: number, renew: (signal: AbortSignal) => Promise<unknown>): () => void {
  const stopped = new AbortController();
  const timer = setTimeout(
    async () => {
      try {
        await renew(stopped.signal);
      } catch (error) {
        // The resource is gone, which its next use reports. Any other failure may be over by the next turn.
        if (error instanceof CordonError && error.reason === "refused" && !error.retriable) return;
      }
      if (!stopped.signal.aborted) timer.refresh();
    },
    Math.min(ttlMs / 3, LONGEST_TIMER_MS),
  ).unref();
  return () => {
    stopped.abort();
    clearTimeout(timer);
  };
}
