import { expect, test } from "vitest";
import { Store } from "../../src/store/store.js";
import { scratchDirectory } from "../support/trees.js";

test("of transactions that fall due together, one that throws fails alone, and each effect follows its commit once", async () => {
  await using scratch = scratchDirectory();
  const store = new Store(`${scratch.path}/db`);
  const effects = [];
  const add = (name) =>
    store.together(() => {
      store.run("INSERT INTO secrets VALUES (?, x'')", name);
      store.afterCommit(() => effects.push(name));
      if (name === "bad") throw new Error("refused");
    });
  const results = await Promise.allSettled(["a", "bad", "c"].map(add));
  expect(results.map(({ status }) => status)).toEqual(["fulfilled", "rejected", "fulfilled"]);
  expect([store.all("SELECT name FROM secrets").map(({ name }) => name), effects]).toEqual([
    ["a", "c"],
    ["a", "c"],
  ]);
  store.close();
});
