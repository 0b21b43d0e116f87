import { afterAll, describe, expect, test } from "vitest";
import { confineRig, LOCAL } from "../support/confine.js";
import { CASES } from "./cases.js";
import { OFFERED } from "./offered.js";
import { Subject } from "./subject.js";

/** The daemon never offers `local`, so its commands go through `confine run`. */
class LocalSubject extends Subject {
  async workspace() {
    const { dir, json } = await confineRig();
    this.equip(dir);
    const run = async (script) => {
      const { stdout, observation } = (await json(LOCAL, script)).result;
      return { stdout, code: observation.exit.code, signal: observation.exit.signal, bound: observation.refusal?.code };
    };
    return { path: dir, run };
  }
}

const subject = new LocalSubject(undefined, {}, {});
afterAll(() => subject.close());

/** The others need what `confine run` does not have: a lasting sandbox, input, variables or a timeout. */
const ONE_PLAIN_COMMAND = {
  process_run: [
    "argv runs with no shell, empty arguments included",
    "exit 137, a kill and exit 0 are different outcomes, and none has a bound",
    "a background child neither holds up a one-shot exec nor outlives it",
  ],
};

test("local advertises what is expected of it, and nothing else", async () => {
  const { json } = await confineRig();
  expect(Object.keys((await json(LOCAL, "true")).result.facts)).toEqual(OFFERED.local.always);
});

describe.each(OFFERED.local.always)("local, %s", (fact) => {
  for (const title of ONE_PLAIN_COMMAND[fact] ?? Object.keys(CASES[fact]))
    test(title, () => CASES[fact][title](subject));
});
