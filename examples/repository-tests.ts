// Runs a repository's tests, which write into it, and leaves the host's copy untouched.
import { cordon } from "cordon";

await using box = await cordon.sandbox({
  shares: [{ host: `${import.meta.dirname}/app`, guest: "/project", mode: "copy" }],
});

for await (const event of box.agent.stream("python3", ["-m", "unittest", "-v"], { cwd: "/project" })) {
  if (event.type === "stdout" || event.type === "stderr") process[event.type].write(event.data);
  if (event.type === "exit") process.exitCode = event.status;
}

const report = await box.agent.exec("cat", ["/project/report.txt"]);
console.log(`In the sandbox only: ${report.stdout}`);
