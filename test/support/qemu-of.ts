import { readdirSync, readFileSync } from "node:fs";

/** Empty once the process has gone. */
export const proc = (pid, file) => {
  try {
    return readFileSync(`/proc/${pid}/${file}`, "utf8");
  } catch {
    return "";
  }
};

/** The pid of a lasting sandbox's QEMU, while it runs. */
export const qemuOf = (sandbox) =>
  readdirSync("/proc").find((pid) => proc(pid, "comm").startsWith("qemu") && proc(pid, "cgroup").includes(sandbox));
