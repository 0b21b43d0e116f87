// `npm run bench [NAME…]` runs the files of rows/, or those named. It prints a table on stderr and JSON on stdout.
import { fork } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { availableParallelism, cpus, release, totalmem } from "node:os";
import { meetsTarget, type Row, scoreOf } from "./row.js";
import { rowLine, TABLE_HEAD } from "./table.js";

const names = process.argv.slice(2);

if (process.send) {
  const { default: measure } = await import(`./rows/${names[0]}.js`);
  for await (const row of measure()) await new Promise((sent) => process.send(row, sent));
  process.exit();
}

const known = readdirSync(new URL("rows", import.meta.url)).map((file) => file.replace(/\.ts$/, ""));
const unknown = names.find((name) => !known.includes(name));
if (unknown) throw new Error(`there is no benchmark "${unknown}"; choose from ${known.join(", ")}`);

const rows = [];
console.error(TABLE_HEAD);
for (const name of names.length > 0 ? names : known) {
  // A process each, because Node spawns more slowly as its heap grows, and that would slow the baselines.
  const child = fork(import.meta.filename, [name], { stdio: ["ignore", 2, 2, "ipc"] });
  child.on("message", (row: Row) => {
    rows.push({ benchmark: name, ...row, score: scoreOf(row), met: meetsTarget(row) });
    console.error(rowLine(row));
  });
  const [status] = await once(child, "close");
  if (status !== 0) process.exitCode = 1;
}

const machine = {
  cpu: cpus()[0].model,
  cores: availableParallelism(),
  memory_gib: Math.round(totalmem() / 1024 ** 3),
  kernel: release().split("-")[0],
  node: process.version,
};
console.log(JSON.stringify({ machine, rows }, null, 2));
