// Starts a web server, waits until it listens, and calls it through a forwarded port.
import { cordon } from "cordon";

await using box = await cordon.sandbox();
await box.agent.exec("tee", ["index.html"], { stdin: "<h1>Hello</h1>\n" });

const server = await box.agent.spawn("python3", ["-m", "http.server", "--bind", "127.0.0.1", "8000"]);
await box.waitForPort(8000);

await using forward = await box.forward(8000);
const page = await fetch(forward.url);
console.log((await page.text()).trim());

await server.signal("term");
console.log(`The server ended by ${(await server.wait()).signal}`);
