import { Backend, type Capability, type Facts, FactsSchema } from "../../gen/es/cordon/v1/facts_pb.js";
import { ShareMode } from "../../gen/es/cordon/v1/sandbox_pb.js";
import { RefusalCode, refuse } from "../refusal/refusal-error.js";
import type { Profile } from "./profile.js";

export type FactName = Exclude<keyof Facts, `$${string}`>;

/** A family and the facts that make it up, or, with no family, a fact that was asked for by itself. */
interface Need {
  family?: string;
  facts: FactName[];
  applies: boolean;
}

function needsOf(profile: Profile, terminal: boolean): Need[] {
  const confined = profile.backend !== Backend.LOCAL;
  const view: Omit<Need, "applies"> = { family: "filesystem_view", facts: ["filesystemView"] };
  // What the caller spelled out comes first: it is the miss that they can do something about.
  return [
    { facts: ["hostNetwork"], applies: profile.hostNetwork === true },
    { facts: ["imageDigestPinned"], applies: Boolean(profile.image) },
    { ...view, applies: profile.shares.length > 0 },
    { family: "process_run", facts: ["processRun"], applies: true },
    { family: "process_run", facts: ["unprivileged", "syscallFilter"], applies: confined },
    { family: "workspace", facts: ["workspace"], applies: confined },
    { ...view, applies: confined },
    { family: "network_egress", facts: ["networkIsolated"], applies: !profile.hostNetwork },
    { family: "limits", facts: ["memoryLimit", "processLimit", "cpuTimeLimit"], applies: confined },
    { facts: ["cpuCeiling"], applies: profile.limits.cpus !== undefined },
    { facts: ["copyShare"], applies: profile.shares.some(({ mode }) => mode === ShareMode.COPY) },
    { facts: ["terminal"], applies: terminal },
  ];
}

/** The cause and the cure of a missing fact, where the probe found them. */
export function explainMiss({ misses }: Capability, fact: FactName): string | undefined {
  const miss = misses.find((candidate) => candidate.fact === FactsSchema.field[fact].name) ?? misses[0];
  return miss && `${miss.cause}; ${miss.cure}`;
}

/** Refuses a profile that needs anything unproved, naming the first such thing. */
export function admit(capability: Capability, profile: Profile, terminal = false): void {
  for (const { family, facts, applies } of needsOf(profile, terminal)) {
    const missing = applies ? facts.find((fact) => !capability.facts?.[fact]) : undefined;
    if (missing === undefined) continue;
    const fact = FactsSchema.field[missing].name;
    const probed = capability.misses.some((miss) => miss.fact === fact) || (family && !capability.facts?.processRun);
    const why = probed ? explainMiss(capability, missing) : undefined;
    const code = family ? RefusalCode.CONFINEMENT_FAMILY_UNSERVED : RefusalCode.CONFINEMENT_FACT_UNSERVED;
    throw refuse(code, `${family ?? fact}${why ? ` (${why})` : ""}`);
  }
}
