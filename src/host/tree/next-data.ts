import { createRequire } from "node:module";
import { constants } from "node:os";
import { packagePath } from "../installation.js";

type Seek = (fd: number, offset: number, toHole: boolean) => number;

let seek: Seek | undefined;

/** The first stretch of a sparse file at or after `from` that holds data. It is empty, at `size`, if none does. */
export function nextData(fd: number, from: number, size: number): [start: number, end: number] {
  seek ??= createRequire(import.meta.url)(packagePath("dist/native/next-data.node")) as Seek;
  const start = seek(fd, from, false);
  if (start === -constants.errno.ENXIO || start >= size) return [size, size];
  // A filesystem that cannot tell is read whole.
  if (start < 0) return [from, size];
  const end = seek(fd, start, true);
  return [start, end > start ? Math.min(end, size) : size];
}
