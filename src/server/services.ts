import { type DescMethod, getOption } from "@bufbuild/protobuf";
import { refuses } from "../../gen/es/cordon/v1/options_pb.js";
import { Files } from "../files/files.js";
import type { ControlPlane } from "../ledger/control-plane.js";
import { RefusalCode, refuse } from "../refusal/refusal-error.js";
import { WorkspaceStorage } from "../workspace/storage/workspace-storage.js";
import { Workspaces } from "../workspace/workspaces.js";

/** The nouns of one daemon, and the order in which they start and stop. */
export class Services {
  readonly storage: WorkspaceStorage;
  readonly workspaces: Workspaces;
  readonly files: Files;
  readonly #takesWork = new Map<DescMethod, boolean>();
  #stopping = false;

  constructor(
    readonly plane: ControlPlane,
    stateDir: string,
  ) {
    this.storage = new WorkspaceStorage(stateDir, plane.settings.diskReserveBytes);
    this.storage.disk.onError = (err) => plane.log.error({ err }, "cannot watch the disk");
    plane.store.makeRoom = () => this.storage.disk.makeRoom();
    this.workspaces = new Workspaces(plane, this.storage);
    this.files = new Files(plane, this.workspaces, this.storage);
    plane.ledger.admit = (method) => this.#admit(method);
  }

  /** Clears up after the last daemon. No request is served before this has ended. */
  async start(): Promise<void> {
    this.plane.ledger.recover();
    await this.workspaces.recover();
    this.plane.start();
  }

  /** Refuses new work, and ends what still runs when `graceOver` resolves. Calls are served all the while. */
  async drain(graceOver: Promise<void>): Promise<void> {
    this.#stopping = true;
    this.plane.leases.stop();
    await Promise.race([this.plane.ledger.settled(), graceOver]);
  }

  /** Releases what the host lent. No call is open any more. */
  async close(): Promise<void> {
    await this.workspaces.stop();
    await this.storage.stop();
  }

  /** An RPC that can be refused for lack of disk is one that takes on work. The others end or renew it. */
  #admit(method: DescMethod): void {
    if (!this.#takesWork.has(method)) {
      this.#takesWork.set(method, getOption(method, refuses).includes(RefusalCode.HOST_DISK_LOW));
    }
    if (!this.#takesWork.get(method)) return;
    if (this.#stopping) throw refuse(RefusalCode.DAEMON_STOPPING, "it takes no new work; retry once it is back");
    this.storage.disk.admit();
  }
}
