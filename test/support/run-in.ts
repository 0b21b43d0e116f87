/** A string runs under `sh -c`. */
export type Script = string | string[];

export const argvOf = (script: Script) => (typeof script === "string" ? ["sh", "-c", script] : script);

/** Reads an exec's events to their end, checking that each stream's offsets join up. */
export async function readEvents(events, from = { stdout: 0, stderr: 0 }) {
  const chunks = { stdout: [], stderr: [] };
  const offsets = { ...from };
  const order = [];
  const gaps = [];
  let record = null;
  for await (const { event } of events) {
    order.push(event.case);
    if (event.case === "denial") continue;
    if (event.case === "started" || event.case === "exit") {
      record = event.value;
      continue;
    }
    const stream = event.case === "gap" ? [null, "stdout", "stderr"][event.value.stream] : event.case;
    if (Number(event.value.offset) !== offsets[stream]) throw new Error(`${stream} jumped from ${offsets[stream]}`);
    offsets[stream] += Number(event.value.size ?? event.value.data.length);
    if (event.case === "gap") gaps.push({ stream, offset: Number(event.value.offset), size: Number(event.value.size) });
    else chunks[stream].push(event.value.data);
  }
  const bytes = Buffer.concat(chunks.stdout);
  const { case: kind, value } = record.exit?.status ?? {};
  return {
    id: record.id,
    record,
    order,
    gaps,
    bytes,
    stdout: bytes.toString(),
    stderr: Buffer.concat(chunks.stderr).toString(),
    code: kind === "code" ? value : undefined,
    signal: kind === "signal" ? value : undefined,
    bound: record.refusal?.code,
    usage: record.usage,
  };
}

/** Streams one command to its end. `where` names a workspace or a sandbox. */
export function runIn(daemon, where, script: Script, options = {}) {
  return readEvents(daemon.execs.exec({ ...where, argv: argvOf(script), ...options }));
}
