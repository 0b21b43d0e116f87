import { Backend, type Capability, type Facts, FactsSchema } from "../../gen/es/cordon/v1/facts_pb.js";
import { ShareMode } from "../../gen/es/cordon/v1/sandbox_pb.js";
import { RefusalCode, refuse } from "../refusal/refusal-error.js";
import { pinnedDigest } from "./image/pinned-digest.js";
import type { Profile } from "./profile.js";

export type FactName = Exclude<keyof Facts, `$${string}`>;

/** A family and the facts that make it up, or, with no family, a fact that was asked for by itself. */
interface Need {
  family?: string;
  facts: FactName[];
  applies: boolean;
}

/** What to do about a fact that the adapter does not set out to prove. */
const ELSEWHERE: Partial<Record<FactName, string>> = {
  hostNetwork: "no confining adapter shares the host's network; drop --net, or run unconfined with --local REASON",
  imageDigestPinned: "only the oci adapter runs an image; pass --backend oci, or drop --image",
  filesystemView: "an unconfined command sees all of the host's files; drop --ro, or drop --local",
  networkIsolated: "an unconfined command uses the host's network; accept that with --net, or drop --local",
};

function needsOf(profile: Profile, terminal: boolean): Need[] {
  const confined = profile.backend !== Backend.LOCAL;
  const runsImage = profile.backend === Backend.OCI;
  const view: Omit<Need, "applies"> = { family: "filesystem_view", facts: ["filesystemView"] };
  // What the caller spelled out comes first: it is the miss that they can do something about.
  return [
    { facts: ["hostNetwork"], applies: profile.hostNetwork === true },
    { facts: ["imageDigestPinned"], applies: Boolean(profile.image) && !runsImage },
    { ...view, applies: profile.shares.length > 0 },
    { family: "process_run", facts: ["processRun"], applies: true },
    { family: "process_run", facts: ["unprivileged", "syscallFilter"], applies: confined },
    { family: "workspace", facts: ["workspace"], applies: confined },
    { ...view, applies: confined },
    { facts: ["imageDigestPinned"], applies: runsImage },
    { facts: ["ownKernel"], applies: profile.backend === Backend.VM },
    { family: "network_egress", facts: ["networkIsolated"], applies: !profile.hostNetwork },
    { family: "limits", facts: ["memoryLimit", "processLimit", "cpuTimeLimit"], applies: confined },
    { facts: ["cpuCeiling"], applies: profile.limits.cpus !== undefined },
    { facts: ["copyShare"], applies: profile.shares.some(({ mode }) => mode === ShareMode.COPY) },
    { facts: ["terminal"], applies: terminal },
    { facts: ["tcpTunnels"], applies: profile.tunnels === true },
  ];
}

/** The cause and the cure of a missing fact, where the probe found them. */
export function explainMiss({ misses }: Capability, fact: FactName): string | undefined {
  const miss = misses.find((candidate) => candidate.fact === FactsSchema.field[fact].name) ?? misses[0];
  return miss && `${miss.cause}; ${miss.cure}`;
}

/** Refuses a profile that needs anything unproved. The message's first line names it, and its second says why. */
export function admit(capability: Capability, profile: Profile, terminal = false): void {
  // No host could serve a tag, so that is said before anything about this one.
  if (profile.backend === Backend.OCI && !profile.hostNetwork) pinnedDigest(profile.image);
  for (const { family, facts, applies } of needsOf(profile, terminal)) {
    const missing = applies ? facts.find((fact) => !capability.facts?.[fact]) : undefined;
    if (missing === undefined) continue;
    const fact = FactsSchema.field[missing].name;
    const probed = capability.misses.some((miss) => miss.fact === fact) || (family && !capability.facts?.processRun);
    const why = probed ? explainMiss(capability, missing) : ELSEWHERE[missing];
    const code = family ? RefusalCode.CONFINEMENT_FAMILY_UNSERVED : RefusalCode.CONFINEMENT_FACT_UNSERVED;
    throw refuse(code, `${family ?? fact}\n${why ?? "this adapter does not offer it; choose another backend"}`);
  }
}
