// Another caller, which streams at full speed until its stdin ends, or for 64 GiB at most.
import { execClient, streamZeros } from "./stream-zeros.js";

const [socket, sandbox] = process.argv.slice(2);
process.stdin.on("end", () => process.exit()).resume();
let chunks = 0;
const onChunk = () => ++chunks === 500 && console.log("streaming");
// It is cut short when its sandbox is shut down.
await streamZeros(execClient(socket), { sandbox }, 64 * 1024 ** 3, onChunk).catch(() => {});
