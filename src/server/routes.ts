import type { ConnectRouter } from "@connectrpc/connect";
import { AgentService } from "../../gen/es/cordon/v1/agent_pb.js";
import { EventService } from "../../gen/es/cordon/v1/event_pb.js";
import { ExecService } from "../../gen/es/cordon/v1/exec_pb.js";
import { FileService } from "../../gen/es/cordon/v1/file_pb.js";
import { MachineService } from "../../gen/es/cordon/v1/machine_pb.js";
import { MetricsService } from "../../gen/es/cordon/v1/metrics_pb.js";
import { OperationService } from "../../gen/es/cordon/v1/operation_pb.js";
import { SandboxService } from "../../gen/es/cordon/v1/sandbox_pb.js";
import { SessionService } from "../../gen/es/cordon/v1/session_pb.js";
import { WorkspaceService } from "../../gen/es/cordon/v1/workspace_pb.js";
import { agentHandlers } from "./handlers/agent-handlers.js";
import { eventHandlers } from "./handlers/event-handlers.js";
import { execHandlers } from "./handlers/exec-handlers.js";
import { fileHandlers } from "./handlers/file-handlers.js";
import { machineHandlers } from "./handlers/machine-handlers.js";
import { metricsHandlers } from "./handlers/metrics-handlers.js";
import { operationHandlers } from "./handlers/operation-handlers.js";
import { sandboxHandlers } from "./handlers/sandbox-handlers.js";
import { sessionHandlers } from "./handlers/session-handlers.js";
import { workspaceHandlers } from "./handlers/workspace-handlers.js";
import type { Services } from "./services.js";

export function routes(router: ConnectRouter, services: Services): void {
  router.service(WorkspaceService, workspaceHandlers(services.workspaces));
  router.service(MachineService, machineHandlers(services.machine));
  router.service(ExecService, execHandlers(services.execs, services.sessions));
  router.service(SandboxService, sandboxHandlers(services.sandboxes));
  router.service(AgentService, agentHandlers(services.execs, services.sandboxes));
  router.service(SessionService, sessionHandlers(services.execs, services.sessions));
  router.service(MetricsService, metricsHandlers(services.sampler));
  router.service(FileService, fileHandlers(services.files));
  router.service(OperationService, operationHandlers(services.plane.ledger));
  router.service(EventService, eventHandlers(services.plane.events));
}
