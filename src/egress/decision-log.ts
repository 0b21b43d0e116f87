import type { Refusal } from "../../gen/es/cordon/v1/refusal_pb.js";
import type { ControlPlane } from "../ledger/control-plane.js";
import type { EventBody, Origin } from "../ledger/event-log.js";
import type { Destination } from "./destination.js";

const BURST_SECONDS = 10;
const SUMMARY_MS = 1000;

export interface Decision extends Destination {
  verdict: "allowed" | "denied" | "failed";
  refusal?: Refusal;
  /** What was dialled. */
  address?: string;
  sentBytes?: number;
  receivedBytes?: number;
}

/** The exec or the sandbox whose connections these are. */
export interface Subject extends Origin {
  readonly resource: string;
}

const noneOmitted = () => ({ allowed: 0, denied: 0, failed: 0, sent_bytes: 0, received_bytes: 0 });

const asText = (values: Record<string, string | number>): Record<string, string> =>
  Object.fromEntries(Object.entries(values).map(([name, value]) => [name, String(value)]));

/** Turns one sandbox's decisions into events. Past its rate they are summed up, so a flood costs a commit a second. */
export class DecisionLog {
  /** One for each verdict, so that a busy download cannot crowd out a denial. */
  readonly #budgets = new Map<string, { tokens: number; filledAt: number }>();
  #omitted = noneOmitted();
  #summary: NodeJS.Timeout | undefined;

  constructor(
    private readonly plane: ControlPlane,
    private readonly subject: Subject,
  ) {}

  record({ verdict, refusal, host, port, address, sentBytes = 0, receivedBytes = 0 }: Decision): void {
    const details = { host, port, ...(address && { address }), sent_bytes: sentBytes, received_bytes: receivedBytes };
    if (this.#spend(verdict) && this.#append({ kind: `egress.${verdict}`, refusal, details: asText(details) })) return;
    this.#omitted[verdict]++;
    this.#omitted.sent_bytes += sentBytes;
    this.#omitted.received_bytes += receivedBytes;
    this.#summary ??= setTimeout(() => this.flush(), SUMMARY_MS).unref();
  }

  flush(): void {
    clearTimeout(this.#summary);
    this.#summary = undefined;
    const { allowed, denied, failed } = this.#omitted;
    if (allowed + denied + failed === 0) return;
    if (this.#append({ kind: "egress.omitted", details: asText(this.#omitted) })) this.#omitted = noneOmitted();
  }

  #spend(verdict: string): boolean {
    const perSecond = this.plane.settings.egressEventsPerSecond;
    const now = performance.now();
    const { tokens, filledAt } = this.#budgets.get(verdict) ?? { tokens: Number.POSITIVE_INFINITY, filledAt: now };
    const available = Math.min(perSecond * BURST_SECONDS, tokens + ((now - filledAt) / 1000) * perSecond);
    this.#budgets.set(verdict, { tokens: available >= 1 ? available - 1 : available, filledAt: now });
    return available >= 1;
  }

  #append(body: EventBody): boolean {
    const { plane, subject } = this;
    try {
      plane.store.transaction(() => plane.events.append(subject, { ...body, resource: subject.resource }));
      return true;
    } catch (err) {
      plane.log.warn({ err }, "cannot add a connection to the event log");
      return false;
    }
  }
}
