import { closeSync, constants, openSync, readFileSync, writeSync } from "node:fs";
import { hasErrno } from "../../host/errno.js";

/** Never creates the file, so a directory that is no cgroup cannot pass for one. */
export function writeControl(path: string, value: string): void {
  const fd = openSync(path, constants.O_WRONLY);
  try {
    writeSync(fd, value);
  } catch (error) {
    throw Object.assign(error as Error, { message: `${(error as Error).message} "${value}" to ${path}` });
  } finally {
    closeSync(fd);
  }
}

/** Nothing if the kernel has no such file, or the group is gone. */
export function readControl(path: string): string | undefined {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    if (hasErrno(error, "ENOENT", "ENODEV", "ESRCH")) return undefined;
    throw error;
  }
}
