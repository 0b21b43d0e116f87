// Starts a web server, waits until it listens, and calls it from another command.
import { cordon } from "cordon";

await using box = await cordon.sandbox();
await box.agent.exec("tee", ["index.html"], { stdin: "<h1>Hello</h1>\n" });

const server = await box.agent.spawn("python3", ["-u", "-m", "http.server", "--bind", "127.0.0.1", "8000"]);
let log = "";
for await (const { text } of server.text()) {
  log += text;
  if (log.includes("Serving HTTP")) break;
}

const page = await box.agent.exec("curl", ["--silent", "--fail", "http://127.0.0.1:8000/"]);
console.log(page.stdout.trim());

await server.signal("term");
console.log(`The server ended by ${(await server.wait()).signal}`);
