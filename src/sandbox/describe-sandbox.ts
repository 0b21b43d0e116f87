import { availableParallelism } from "node:os";
import { create } from "@bufbuild/protobuf";
import { timestampNow } from "@bufbuild/protobuf/wkt";
import { Backend } from "../../gen/es/cordon/v1/facts_pb.js";
import {
  type CreateSandboxRequest,
  type Sandbox,
  SandboxSchema,
  SandboxState,
} from "../../gen/es/cordon/v1/sandbox_pb.js";
import type { Profile } from "../confinement/profile.js";
import { resolveShares } from "../confinement/share/resolve-shares.js";
import { newId } from "../store/new-id.js";

const DEFAULTS = { memoryMb: 2048, processes: 1024 };

/** The record of a sandbox that is about to be built. `hidden` holds the host paths that no share may overlap. */
export function describeSandbox(request: CreateSandboxRequest, hidden: readonly string[]): Sandbox {
  return create(SandboxSchema, {
    id: newId("sb"),
    state: SandboxState.STARTING,
    workspace: request.workspace || newId("ws"),
    ownsWorkspace: !request.workspace,
    backend: request.backend || Backend.LINUX,
    image: request.image,
    cpus: request.cpus && Math.min(request.cpus, availableParallelism()),
    limits: {
      memoryBytes: BigInt(request.memoryMb ?? DEFAULTS.memoryMb) * 1024n * 1024n,
      processes: request.processes ?? DEFAULTS.processes,
    },
    shares: resolveShares(request.shares, hidden),
    allow: request.allow,
    labels: request.labels,
    createdAt: timestampNow(),
  });
}

export function profileOf({ backend, image, shares, cpus, limits }: Sandbox, workspacePath: string): Profile {
  return {
    backend,
    image: image || undefined,
    workspace: workspacePath,
    workspaceIsPrivate: true,
    shares,
    limits: { cpus, memoryBytes: Number(limits?.memoryBytes), processes: limits?.processes },
    lasting: true,
  };
}
