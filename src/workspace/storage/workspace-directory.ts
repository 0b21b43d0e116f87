import { chown, mkdir, statfs } from "node:fs/promises";
import { join } from "node:path";
import type { Storage } from "../../../gen/es/cordon/v1/workspace_pb.js";
import { sandboxIdentity } from "../../host/sandbox-identity.js";
import { removeTree } from "../../host/tree/remove-tree.js";
import { Volume } from "./volume.js";
import { volumeGeometry } from "./volume-geometry.js";

export function isQuota(storage: Storage | undefined): storage is Storage {
  return storage?.maxBytes !== undefined || storage?.maxInodes !== undefined;
}

/**
 * One workspace on disk. `data/files` is what commands see. `data/staging` holds uploads until they are whole: on the
 * same filesystem and under the same quota, but out of any command's reach. With a quota, `data` is a mount point.
 */
export class WorkspaceDirectory {
  readonly volume: Volume;
  readonly files: string;
  readonly staging: string;

  constructor(private readonly home: string) {
    this.volume = new Volume(join(home, "data"));
    this.files = join(home, "data/files");
    this.staging = join(home, "data/staging");
  }

  /** `fill` puts the first content into `files`. A failure leaves nothing. */
  async make(quota: Storage | undefined, fill: () => Promise<void> = async () => {}): Promise<void> {
    await mkdir(this.home, 0o700);
    try {
      await mkdir(this.volume.mountPoint, 0o700);
      if (isQuota(quota)) {
        const host = await statfs(this.home);
        const geometry = volumeGeometry(quota, host.blocks * host.bsize);
        await this.volume.format(geometry);
        await this.#furnish();
        await this.volume.trim(geometry, fill);
      } else {
        await this.#furnish();
        await fill();
      }
    } catch (error) {
      await this.remove();
      throw error;
    }
  }

  async #furnish(): Promise<void> {
    const { uid, gid } = sandboxIdentity();
    await Promise.all([mkdir(this.files, 0o755), mkdir(this.staging, 0o700)]);
    await chown(this.files, uid, gid);
  }

  async remove(): Promise<void> {
    await this.volume.unmount();
    await removeTree(this.home);
  }
}
