import { isIP } from "node:net";
import { RefusalCode, refuse } from "../refusal/refusal-error.js";
import { type AllowList, entryFor } from "./allow-list.js";
import { canonicalAddress, type Destination, destinationText } from "./destination.js";
import { specialKind } from "./special-address.js";

/** What the rules need to know of the world. */
export interface Network {
  /** Every address of a name. */
  resolve(name: string): Promise<string[]>;
  /** The addresses of the daemon's own machine. */
  ownAddresses(): string[];
}

/** Where one sandbox may connect. It decides, and dials nothing. */
export class Policy {
  readonly #lookups = new Map<string, Promise<string[]>>();
  #lastLookup: Promise<unknown> = Promise.resolve();
  #closed = false;

  /** `ceiling` is the caller's, if they have one. `allowed` lies within it, so the operator named all that is in either. */
  constructor(
    readonly allowed: AllowList,
    private readonly ceiling: AllowList | undefined,
    private readonly lasting: boolean,
    private readonly network: Network,
  ) {}

  /** Refuses a destination that was not allowed. */
  admit(destination: Destination): void {
    if (this.allowed.matches(destination)) return;
    const message = `${destinationText(destination)} is not allowed; ${this.#cure(destination)}`;
    throw refuse(RefusalCode.EGRESS_HOST_DENIED, message, "allow");
  }

  /** The addresses that may be dialled for a destination. Only an allowed name is looked up, and only once. */
  async addresses(destination: Destination): Promise<string[]> {
    this.admit(destination);
    const { host, port } = destination;
    if (isIP(host)) return [host];
    const found = (await this.#resolve(host)).map(canonicalAddress);
    const own = this.network.ownAddresses().map(canonicalAddress);
    const kindOf = (address: string): string | undefined =>
      specialKind(address) ?? (own.includes(address) ? "the daemon's own" : undefined);
    const special = found.find(kindOf);
    if (special === undefined) return found;
    const lists = [this.allowed, this.ceiling];
    const named = found.filter((address) => lists.some((list) => list?.matches({ host: address, port })));
    if (named.length > 0) return named;
    const cause = `${destinationText(destination)} resolves to ${special} (${kindOf(special)})`;
    throw refuse(RefusalCode.EGRESS_ADDRESS_DENIED, `${cause}; ${this.#cure({ host: special, port })}`, "allow");
  }

  /** Drops the lookups that have not begun. */
  close(): void {
    this.#closed = true;
  }

  /** One name at a time: the system's resolver has a few threads for the whole daemon, and cannot be cancelled. */
  #resolve(name: string): Promise<string[]> {
    const pending = this.#lookups.get(name);
    if (pending) return pending;
    const lookup = this.#lastLookup.then(() => (this.#closed ? [] : this.network.resolve(name)));
    this.#lookups.set(name, lookup);
    this.#lastLookup = lookup.catch(() => {}).then(() => this.#lookups.delete(name));
    return lookup;
  }

  #cure(destination: Destination): string {
    const flag = `--allow ${entryFor(destination)}`;
    const step = this.lasting ? `create the sandbox with ${flag}` : `pass ${flag}`;
    return this.ceiling?.matches(destination) === false ? `have the operator permit it, then ${step}` : step;
  }
}
