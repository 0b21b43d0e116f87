import fc from "fast-check";
import { afterEach, expect, test, vi } from "vitest";
import { LiveOutput, RECONNECT_MS } from "../../../src/exec/output/live-output.js";

const MIB = 1024 * 1024;
afterEach(() => vi.useRealTimers());

/** A command that writes exactly as much as it has credit for. */
function writer(output) {
  const source = {
    credit: 0,
    written: 0,
    grant: (stream, bytes) => (source.credit += stream === "stdout" ? bytes : 0),
  };
  output.connect(source);
  return {
    source,
    flood(most) {
      while (source.credit > 0 && source.written < most) {
        const size = Math.min(source.credit, 65_536);
        source.credit -= size;
        source.written += size;
        source.onOutput("stdout", Buffer.alloc(size));
      }
      return source.written;
    },
  };
}

test("however it is chunked, the record is the head and the tail, and counts the rest", () => {
  const chunks = fc.array(fc.uint8Array({ maxLength: 3000, size: "max" }), { maxLength: 12 });
  const property = fc.property(chunks, fc.nat(20_000), (pieces, cap) => {
    const output = new LiveOutput(cap, false);
    const { source } = writer(output);
    for (const piece of pieces) source.onOutput("stdout", piece);
    const all = Buffer.concat(pieces);
    const dropped = Math.max(0, all.length - cap);
    const head = Math.ceil(cap / 2);
    expect(output.recorded("stdout").equals(Buffer.concat([all.subarray(0, head), all.subarray(head + dropped)]))).toBe(
      true,
    );
    expect(output.summary("stdout").droppedBytes).toBe(BigInt(dropped));
  });
  fc.assert(property, { seed: 1 });
});

test("with nobody pacing it a command is never held back, and memory stays flat", () => {
  const output = new LiveOutput(MIB, false);
  expect(writer(output).flood(200 * MIB)).toBe(200 * MIB);
  expect(output.memoryBytes).toBeLessThan(6 * MIB);
});

test("a starter that dropped holds the command back for 30 seconds, and no longer", async () => {
  vi.useFakeTimers();
  const output = new LiveOutput(MIB, true);
  const { flood } = writer(output);
  const drop = new AbortController();
  expect(flood(100 * MIB)).toBe(MIB);
  await output.read({ offsets: { stdout: 0, stderr: 0 }, follow: true, signal: drop.signal }).next();
  vi.advanceTimersByTime(2 * RECONNECT_MS);
  expect(flood(100 * MIB)).toBe(MIB);

  drop.abort();
  vi.advanceTimersByTime(RECONNECT_MS - 1);
  expect(flood(100 * MIB)).toBe(8 * MIB);
  vi.advanceTimersByTime(1);
  expect(flood(100 * MIB)).toBe(100 * MIB);
});
