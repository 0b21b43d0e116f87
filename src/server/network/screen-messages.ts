import type { IncomingHttpHeaders } from "node:http";
import type { DescMessage } from "@bufbuild/protobuf";
import { Code, ConnectError } from "@connectrpc/connect";
import { compressedFlag, encodeEnvelope, readAllBytes, transformSplitEnvelope } from "@connectrpc/connect/protocol";
import { compressionGzip } from "@connectrpc/connect-node";
import { RefusalCode, refuse } from "../../refusal/refusal-error.js";
import { countJsonItems, countProtobufItems } from "./count-items.js";
import { isFramed } from "./request-meter.js";

/** Above what any valid request has. Four MiB of empty messages would take the decoder 200 MiB and most of a second. */
const MOST_ITEMS = 100_000;

/** Passes a body on unchanged, a whole message at a time, and refuses one with too many values before it is decoded. */
export async function* screenMessages(
  body: AsyncIterable<Uint8Array>,
  headers: IncomingHttpHeaders,
  schema: DescMessage,
  maxBytes: number,
): AsyncGenerator<Uint8Array> {
  const isJson = /^application\/(\w+\+)?json/i.test(headers["content-type"] ?? "");
  async function screen(sent: Uint8Array, isCompressed: boolean): Promise<void> {
    const bytes = isCompressed ? await compressionGzip.decompress(sent, maxBytes) : sent;
    if (bytes.length <= MOST_ITEMS || count(bytes) <= MOST_ITEMS) return;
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
    await screen(whole, headers["content-encoding"] === "gzip");
    yield whole;
    return;
  }
  for await (const { flags, data } of transformSplitEnvelope(maxBytes)(body)) {
    await screen(data, (flags & compressedFlag) !== 0);
    yield encodeEnvelope(flags, data);
  }
}
