import fc from "fast-check";
import { expect, test } from "vitest";
import { Excerpt } from "../../../cli/mcp/excerpt.js";

const text = fc.string({ unit: fc.constantFrom("a", "\n", "é", "€", "😀"), maxLength: 120, size: "max" });

test("an excerpt fits, breaks no character, and names exactly the bytes that it lacks", () => {
  const property = fc.property(
    text,
    fc.integer({ min: 16, max: 200 }),
    fc.integer({ min: 1, max: 50 }),
    (whole, size, step) => {
      const bytes = Buffer.from(whole);
      const excerpt = new Excerpt(200);
      for (let at = 0; at < bytes.length; at += step) excerpt.add(bytes.subarray(at, at + step));
      const shown = excerpt.text(size, (from, to) => `<${from},${to}>`);
      if (bytes.length <= size) return shown === whole;

      const [, head, from, to, tail] = /^(.*)<(\d+),(\d+)>\n(.*)$/s.exec(shown);
      const [before, after] = [bytes.subarray(0, Number(from)), bytes.subarray(Number(to))];
      expect([`${before}`, `${before}\n`]).toContain(head);
      expect(tail).toBe(`${after}`);
      expect(before.length + after.length).toBeLessThanOrEqual(size);
      expect(shown).not.toContain("\ufffd");
    },
  );
  fc.assert(property, { seed: 1, numRuns: 2000 });
});

test("bytes that the daemon dropped count as cut, however few remain", () => {
  const excerpt = new Excerpt(100, 10);
  excerpt.add(Buffer.from("one\n"));
  excerpt.skip(5);
  excerpt.add(Buffer.from("two\nthree\n"));
  expect(excerpt.text(100, (from, to) => `<${from},${to}>`)).toBe("one\n<14,23>\nthree\n");
});
