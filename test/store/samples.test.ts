import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { migrations } from "../../src/store/migrations.js";
import { TestDaemon } from "../support/daemon.js";
import { curl } from "../support/raw-call.js";

const sample = (name: string) => readFileSync(new URL(`samples/${name}`, import.meta.url));

test.each(migrations.map((_, index) => index + 1))(
  "a store written at version %i gives the answers that it gave then (`npm run sample` makes the newest)",
  async (version) => {
    const lines = sample(`v${version}.jsonl`).toString().trim().split("\n");
    const calls = lines.map((line) => JSON.parse(line));
    // The daemon's date is set back to the sample's, which retention would otherwise sweep away.
    const madeAt = Date.parse(calls[0].response.observation.createdAt);
    const setBack = `const{now}=Date,ago=now()-${madeAt};Date.now=()=>now()-ago`;
    await using daemon = new TestDaemon({
      env: { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(setBack)}` },
    });
    writeFileSync(join(daemon.stateDir, "cordon.db"), gunzipSync(sample(`v${version}.db.gz`)));
    await daemon.start();
    for (const { rpc, request, response } of calls) {
      expect((await curl(daemon.socket, rpc, JSON.stringify(request))).json, rpc).toMatchObject(response);
    }
  },
);
