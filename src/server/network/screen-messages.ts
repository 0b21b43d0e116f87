import type { IncomingHttpHeaders } from "node:http";
import type { DescMessage } from "@bufbuild/protobuf";
import { Code, ConnectError } from "@connectrpc/connect";
import { compressedFlag, encodeEnvelope, readAllBytes, transformSplitEnvelope } from "@connectrpc/connect/protocol";
import { RefusalCode, refuse } from "../../refusal/refusal-error.js";
import { countJsonItems, countProtobufItems } from "./count-items.js";
import { isFramed } from "./request-meter.js";

/** Above what any valid request has. Four MiB of empty messages would take the decoder 200 MiB and most of a second. */
const MOST_ITEMS = 100_000;

/** Whether the headers announce gzip, and so whether the meter has counted what a message may inflate to. */
export function isGzipped(headers: IncomingHttpHeaders): boolean {
  const framedEncoding = headers["grpc-encoding"] ?? headers["connect-content-encoding"];
  return (isFramed(headers) ? framedEncoding : headers["content-encoding"]) === "gzip";
}

/** Passes a body on inflated, a whole message at a time, and refuses one with too many values before it is decoded. */
export async function* screenMessages(
  body: AsyncIterable<Uint8Array>,
  headers: IncomingHttpHeaders,
  schema: DescMessage,
  maxBytes: number,
  inflate: (gzipped: Uint8Array) => Promise<Uint8Array>,
): AsyncGenerator<Uint8Array> {
  const isJson = /^application\/(\w+\+)?json/i.test(headers["content-type"] ?? "");
  async function screen(sent: Uint8Array, isCompressed: boolean): Promise<Uint8Array> {
    const bytes = isCompressed ? await inflate(sent) : sent;
    if (bytes.length <= MOST_ITEMS || count(bytes) <= MOST_ITEMS) return bytes;
    const message = `a request message may have ${MOST_ITEMS} fields and list items; send fewer`;
    throw refuse(RefusalCode.REQUEST_TOO_LARGE, message);
  }
  function count(bytes: Uint8Array): number {
    try {
      return isJson ? countJsonItems(bytes) : countProtobufItems(schema, bytes, MOST_ITEMS);
    } catch {
      throw new ConnectError("malformed", Code.InvalidArgument);
    }
  }
  if (!isFramed(headers)) {
    const whole = await readAllBytes(body, maxBytes, headers["content-length"]);
    yield await screen(whole, isGzipped(headers));
    return;
  }
  for await (const { flags, data } of transformSplitEnvelope(maxBytes)(body)) {
    const isCompressed = (flags & compressedFlag) !== 0;
    if (isCompressed && !isGzipped(headers)) throw new ConnectError("malformed", Code.InvalidArgument);
    yield encodeEnvelope(flags & ~compressedFlag, await screen(data, isCompressed));
  }
}
