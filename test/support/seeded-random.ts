import fc from "fast-check";

/** Numbers from 0 up to 1, the same for the same seed. */
export function seededRandom(seed: number): () => number {
  const numbers = fc.sample(fc.noBias(fc.nat(9999)), { seed, numRuns: 10_000 });
  let next = 0;
  return () => numbers[next++ % numbers.length] / 10_000;
}
