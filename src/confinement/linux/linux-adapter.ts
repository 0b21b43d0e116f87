import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { Backend, type Capability } from "../../../gen/es/cordon/v1/facts_pb.js";
import { findProgram } from "../../host/find-program.js";
import { removeTree } from "../../host/tree/remove-tree.js";
import type { Adapter, Enclosure, Site } from "../adapter.js";
import { Findings } from "../findings.js";
import { HostEnclosure } from "../host-enclosure.js";
import { type Launched, launch } from "../launch/launch.js";
import { Obstacle } from "../obstacle.js";
import { Prober } from "../probe/prober.js";
import type { Profile } from "../profile.js";
import { filterFor } from "../seccomp/filter-for.js";
import { Staging } from "../share/staging.js";
import { INIT_NAME } from "../system-files.js";
import { diagnose } from "./diagnose.js";
import { type Bubblewrap, renderLaunch, writablePaths } from "./render-launch.js";
import { SystemView } from "./system-view.js";

function findBubblewrap(): Bubblewrap {
  const path = findProgram("bwrap");
  if (!path) throw new Obstacle("bubblewrap is not installed", "install the package bubblewrap");
  return { path, sizesTmpfs: execFileSync(path, ["--help"], { encoding: "utf8" }).includes("--size ") };
}

/** Namespaces on the host's kernel, through bubblewrap. */
export class LinuxAdapter implements Adapter {
  readonly backend = Backend.LINUX;
  #bubblewrap: Bubblewrap | undefined;
  #view: SystemView | undefined;

  /** `landlock` is whether to try Landlock at all. Without it, shares are closed as on older kernels. */
  constructor(
    private readonly site: Site,
    private landlock = true,
  ) {}

  async probe(): Promise<Capability> {
    const findings = new Findings(this.backend);
    const prober = new Prober(this, this.site, findings, `/etc/${INIT_NAME}`);
    try {
      await prober.proveSandbox().catch((error) => {
        // The kernel refuses a right that it does not know, and has no ruleset to give when Landlock is off.
        if (!this.landlock || !["EINVAL", "ENOSYS", "EOPNOTSUPP"].includes(error.code)) throw error;
        this.landlock = false;
        return prober.proveSandbox();
      });
      await prober.proveShares(this.landlock);
      this.landlock = findings.facts.shareSocketsClosed === true;
    } catch (error) {
      findings.miss("processRun", error instanceof Obstacle ? error : diagnose((error as Error).message));
    }
    return findings.capability;
  }

  render(profile: Profile, name: string): string[] {
    return this.#plan(profile, name).argv;
  }

  async open(profile: Profile, name: string): Promise<Enclosure> {
    const { argv, staging } = this.#plan(profile, name);
    const hardening = {
      filter: filterFor(profile),
      cpus: profile.limits.cpus,
      writable: this.landlock ? writablePaths(profile) : undefined,
    };
    const cleanUp = async (): Promise<void> => {
      if (staging.usesScratch) await removeTree(join(this.site.scratch, name));
    };
    if (this.site.group instanceof Obstacle) throw this.site.group;
    const group = this.site.group.create(name, profile.limits);
    let launched: Launched;
    try {
      await staging.prepare();
      launched = launch(argv);
    } catch (error) {
      await group.destroy();
      await cleanUp();
      throw error;
    }
    const enclosure = new HostEnclosure(profile, group, launched, cleanUp);
    await enclosure.start(hardening);
    return enclosure;
  }

  #plan(profile: Profile, name: string): { argv: string[]; staging: Staging } {
    this.#bubblewrap ??= findBubblewrap();
    this.#view ??= new SystemView(join(this.site.scratch, "linux-etc"));
    const staging = new Staging(profile, join(this.site.scratch, name), this.landlock);
    return { argv: renderLaunch(profile, this.#bubblewrap, this.#view, staging), staging };
  }
}
