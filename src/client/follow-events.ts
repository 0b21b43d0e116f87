import { type Event, EventService } from "../../gen/es/cordon/v1/event_pb.js";
import type { CallOptions, Connection } from "./connection.js";

export interface FollowOptions extends CallOptions {
  /** Start after this cursor. Without one, start at the oldest event that is held. */
  cursor?: string;
}

/** Follows the log, and after a lost connection or a restart of the daemon goes on from the last event. */
export async function* followEvents(
  connection: Connection,
  { cursor, signal }: FollowOptions = {},
): AsyncGenerator<Event, void> {
  const open = () => connection.watch(EventService.method.followEvents, { cursor }, { signal });
  for await (const event of connection.resuming(open, { signal })) {
    cursor = event.cursor;
    yield event;
  }
}
