import { afterAll, describe, expect, test } from "vitest";
import { Backend, FactsSchema } from "../../gen/es/cordon/v1/facts_pb.js";
import { type DaemonOptions, startDaemon } from "../support/daemon.js";
import { CASES } from "./cases.js";
import { OFFERED } from "./offered.js";
import { Subject } from "./subject.js";

export interface Candidate {
  name: string;
  backend: Backend;
  image?: string;
  daemon?: DaemonOptions;
  /** Facts that it must advertise here, beyond those that it always offers. */
  expected?: string[];
}

/** Runs the cases of every fact that the adapter advertises. Await it at the top level of a test file. */
export async function conformance({ name, backend, image, daemon: options, expected = [] }: Candidate) {
  const daemon = await startDaemon(options);
  const { observation } = await daemon.machine.getMachine({});
  const { facts, misses } = observation.adapters.find((adapter) => adapter.backend === backend);
  const advertised = FactsSchema.fields.filter(({ localName }) => facts[localName]).map((field) => field.name);
  const { always, hostPermitting } = OFFERED[Backend[backend].toLowerCase()];
  const subject = new Subject(daemon, facts, { backend, image }, options?.uid);

  describe(`${Backend[backend].toLowerCase()}, ${name}`, () => {
    afterAll(async () => {
      subject.close();
      await daemon.stop();
    });

    test("advertises what is expected of it", () => {
      const reasons = misses.map(({ fact, cause }) => `${fact}: ${cause}`).join("\n");
      expect(advertised, reasons).toEqual(expect.arrayContaining([...always, ...expected]));
    });

    test("advertises no fact that the suite does not check", () => {
      expect(advertised.filter((fact) => !CASES[fact])).toEqual([]);
      expect([...always, ...hostPermitting]).toEqual(expect.arrayContaining(advertised));
    });

    describe.each(advertised.filter((fact) => CASES[fact]))("%s", (fact) => {
      for (const [title, check] of Object.entries(CASES[fact])) test(title, () => check(subject));
    });
  });
}
