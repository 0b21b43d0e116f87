import type { ConnectRouter } from "@connectrpc/connect";
import { EventService } from "../../gen/es/cordon/v1/event_pb.js";
import { FileService } from "../../gen/es/cordon/v1/file_pb.js";
import { OperationService } from "../../gen/es/cordon/v1/operation_pb.js";
import { WorkspaceService } from "../../gen/es/cordon/v1/workspace_pb.js";
import { eventHandlers } from "./handlers/event-handlers.js";
import { fileHandlers } from "./handlers/file-handlers.js";
import { operationHandlers } from "./handlers/operation-handlers.js";
import { workspaceHandlers } from "./handlers/workspace-handlers.js";
import type { Services } from "./services.js";

export function routes(router: ConnectRouter, services: Services): void {
  router.service(WorkspaceService, workspaceHandlers(services.workspaces));
  router.service(FileService, fileHandlers(services.files));
  router.service(OperationService, operationHandlers(services.plane.ledger));
  router.service(EventService, eventHandlers(services.plane.events));
}
