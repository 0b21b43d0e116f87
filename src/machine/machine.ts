import { createHash } from "node:crypto";
import { machine as architecture, release } from "node:os";
import { create, toBinary } from "@bufbuild/protobuf";
import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { Backend, type Capability, CapabilitySchema, FactsSchema, type Miss } from "../../gen/es/cordon/v1/facts_pb.js";
import { type Snapshot, SnapshotSchema } from "../../gen/es/cordon/v1/machine_pb.js";
import type { Adapter, Enclosure, Site } from "../confinement/adapter.js";
import { confiningAdapters } from "../confinement/adapters.js";
import { admit, explainMiss } from "../confinement/admit.js";
import type { Profile } from "../confinement/profile.js";
import { cordonVersion } from "../host/installation.js";
import { RefusalCode, refuse } from "../refusal/refusal-error.js";
import { type DaemonSite, openDaemonSite } from "./daemon-site.js";
import { withQuota } from "./with-quota.js";

/** An adapter that could not serve is probed again after this long, so that a cure needs no restart. */
const RETRY_MS = 5000;

const LOCAL_UNSERVED = create(CapabilitySchema, {
  backend: Backend.LOCAL,
  facts: {},
  misses: [
    {
      fact: FactsSchema.field.processRun.name,
      cause: "a daemon runs nothing unconfined",
      cure: 'use "cordon confine run --local REASON --net"',
    },
  ],
});

interface Probe {
  capability: Promise<Capability>;
  at: number;
  failedAt?: number;
}

/** The daemon's adapters and what they have proved. Each is probed when it is first needed. */
export class Machine {
  #site: DaemonSite | undefined;
  #adapters: Adapter[] = [];
  readonly #probes = new Map<Adapter, Probe>();

  constructor(
    private readonly stateDir: string,
    private readonly probeQuota: () => Promise<Miss | undefined>,
    private readonly choices: Pick<Site, "ociRuntime" | "imageDir" | "vmDir"> = {},
  ) {}

  /** Ends whatever the last daemon left running. */
  async start(): Promise<void> {
    this.#site = await openDaemonSite(this.stateDir);
    const { ociRuntime, imageDir, vmDir } = this.choices;
    this.#adapters = confiningAdapters({ ...this.#site, ociRuntime, imageDir, vmDir });
    void this.#capability(this.#adapter(Backend.LINUX));
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.#probes.values()].map(({ capability }) => capability));
    await this.#site?.release();
  }

  async snapshot(): Promise<Snapshot> {
    const probing = Promise.all(this.#adapters.map((adapter) => this.#capability(adapter)));
    const [probed, quotaMiss] = await Promise.all([probing, this.probeQuota()]);
    const hash = createHash("sha256");
    const adapters = probed.map((found) => withQuota(found, quotaMiss));
    for (const capability of adapters) hash.update(toBinary(CapabilitySchema, { ...capability, misses: [] }));
    return create(SnapshotSchema, {
      digest: `sha256:${hash.digest("hex")}`,
      version: cordonVersion(),
      kernel: release(),
      architecture: architecture(),
      probedAt: timestampFromMs(Math.max(...[...this.#probes.values()].map(({ at }) => at))),
      adapters: [...adapters, LOCAL_UNSERVED],
    });
  }

  /** Refuses a request that quotes facts other than today's. An empty digest quotes nothing. */
  async checkDigest(quoted: string): Promise<void> {
    const digest = quoted && (await this.snapshot()).digest;
    if (digest === quoted) return;
    const message = `the facts now have the digest ${digest}; look at "cordon machine", and quote that if they will do`;
    throw refuse(RefusalCode.MACHINE_FACTS_CHANGED, message, "facts_digest");
  }

  /** Refuses a profile that its adapter has not proved it can provide. */
  async admit(profile: Profile, terminal = false): Promise<void> {
    const capability = await this.#capability(this.#adapter(profile.backend));
    if (profile.backend === Backend.LINUX && !capability.facts?.processRun) {
      throw refuse(RefusalCode.EXEC_SANDBOX_UNAVAILABLE, explainMiss(capability, "processRun") ?? "");
    }
    admit(capability, profile, terminal);
  }

  /** For a profile that was admitted. */
  open(profile: Profile, name: string): Promise<Enclosure> {
    return this.#adapter(profile.backend).open(profile, name);
  }

  #adapter(backend: Backend): Adapter {
    const adapter = this.#adapters.find((candidate) => candidate.backend === backend);
    if (adapter) return adapter;
    const offered = this.#adapters.map((candidate) => Backend[candidate.backend].toLowerCase()).join(", ");
    throw refuse(
      RefusalCode.REQUEST_INVALID,
      `the daemon does not offer that backend; choose from ${offered}`,
      "backend",
    );
  }

  #capability(adapter: Adapter): Promise<Capability> {
    const known = this.#probes.get(adapter);
    if (known && (known.failedAt === undefined || performance.now() - known.failedAt < RETRY_MS))
      return known.capability;
    const probe: Probe = {
      at: Date.now(),
      capability: adapter.probe().then((capability) => {
        if (!capability.facts?.processRun) probe.failedAt = performance.now();
        return capability;
      }),
    };
    this.#probes.set(adapter, probe);
    return probe.capability;
  }
}
