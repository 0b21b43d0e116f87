/** Who makes a request. Every stored row belongs to one caller, and no other can see it. */
export interface Caller {
  readonly name: string;
}

/** The owner of the daemon's socket. */
export const operator: Caller = { name: "operator" };
