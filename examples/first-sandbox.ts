// A command that is started in a lasting sandbox is seen by the next. Run in this directory: npx tsx first-sandbox.ts
import { cordon } from "cordon";

await using box = await cordon.sandbox({ cpus: 2, memoryMb: 2048, shares: [{ host: "./app", guest: "/project" }] });
await box.agent.spawn("sleep", ["60"]);
const { stdout, stderr, exitCode } = await box.agent.exec("pgrep", ["sleep"], { env: { DEBUG: "1" } });

console.log(JSON.stringify({ stdout, stderr, exitCode }));
