import type { CommandClass } from "clipanion";

/** A verb whose code is loaded only when it is called. */
export interface Verb {
  /** The words that select it, such as `exec run`. */
  path: string;
  /** Where two verbs share a path: the flag that selects this one. */
  flag?: string;
  load(): Promise<CommandClass>;
}

export function verbName({ path, flag }: Pick<Verb, "path" | "flag">): string {
  return flag ? `${path} ${flag}` : path;
}
