import { constants } from "node:fs";
import { open, readdir } from "node:fs/promises";
import { connect } from "node:net";
import { hasErrno, ignoring } from "../../host/errno.js";
import { RefusalCode, refuse } from "../../refusal/refusal-error.js";

const MOST_ENTRIES = 2_000_000;
const O_PATH = 0o10000000;

async function isLive(path: Buffer): Promise<boolean> {
  // A socket's address holds only 107 bytes, so it is reached through a descriptor.
  await using file = await open(path, O_PATH | constants.O_NOFOLLOW).catch(ignoring("ENOENT", "EACCES"));
  if (!file) return false;
  return await new Promise((resolve) => {
    const socket = connect(`/proc/self/fd/${file.fd}`, () => {
      socket.destroy();
      resolve(true);
    });
    socket.on("error", (error) => resolve(!hasErrno(error, "ECONNREFUSED", "ENOENT")));
  });
}

/** For kernels whose Landlock cannot close sockets: refuses a writable directory that holds a live one now. */
export async function refuseLiveSockets(directory: string): Promise<void> {
  const refusal = (found: string): Error => {
    const cure = "share it as ro or copy, share a narrower directory, or use Linux 7.1 or later";
    return refuse(RefusalCode.SANDBOX_SHARE_HOLDS_SOCKET, `${found}; ${cure}`, "shares");
  };
  let seen = 0;
  const pending = [Buffer.from(directory)];
  for (let parent = pending.pop(); parent; parent = pending.pop()) {
    const listing = readdir(parent, { withFileTypes: true, encoding: "buffer" as BufferEncoding });
    const entries = (await listing.catch(ignoring("ENOENT", "ENOTDIR", "EACCES"))) ?? [];
    seen += entries.length;
    if (seen > MOST_ENTRIES)
      throw refusal(`${directory} has over ${MOST_ENTRIES} entries, too many to check for sockets`);
    for (const entry of entries.filter((candidate) => candidate.isDirectory() || candidate.isSocket())) {
      const path = Buffer.concat([parent, Buffer.from("/"), Buffer.from(entry.name)]);
      if (entry.isDirectory()) pending.push(path);
      else if (await isLive(path))
        throw refusal(`a command could connect to the host's socket ${JSON.stringify(String(path))}`);
    }
  }
}
