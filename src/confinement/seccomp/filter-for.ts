import { ShareMode } from "../../../gen/es/cordon/v1/sandbox_pb.js";
import { Obstacle } from "../obstacle.js";
import type { Profile } from "../profile.js";
import { compileFilter } from "./compile-filter.js";
import { seccompRules } from "./rules.js";
import { ARCHITECTURES, type Architecture } from "./syscall-numbers.js";

const compiled = new Map<boolean, Buffer>();

/** The seccomp program for a profile on this machine. */
export function filterFor({ workspaceIsPrivate, shares }: Profile): Buffer {
  if (!(process.arch in ARCHITECTURES)) {
    throw new Obstacle(`Cordon has no system call filter for ${process.arch}`, "use an x86_64 or aarch64 machine");
  }
  const writesToHost = !workspaceIsPrivate || shares.some(({ mode }) => mode === ShareMode.RW);
  const filter = compiled.get(writesToHost) ?? compileFilter(seccompRules(writesToHost), process.arch as Architecture);
  compiled.set(writesToHost, filter);
  return filter;
}
