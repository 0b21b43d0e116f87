import { Code, type ConnectError } from "@connectrpc/connect";
import type { Refusal } from "../../gen/es/cordon/v1/refusal_pb.js";
import { RefusalCode, refusal } from "../refusal/refusal-error.js";

/** Names what Connect could not decode. The decoders quote the input, which may be secret, so they are not repeated. */
export function unreadableRequest({ code, rawMessage }: ConnectError, maxBytes: number): Refusal {
  if (code === Code.ResourceExhausted) {
    const message = `a request message may have ${maxBytes} bytes; send files and input as streams`;
    return refusal(RefusalCode.REQUEST_TOO_LARGE, message);
  }
  const [, unknown] = /^cannot decode message [\w.]+ from JSON: key "(\w{1,100})" is unknown/.exec(rawMessage) ?? [];
  if (unknown) return invalid(`there is no field ${unknown}; check its spelling`, unknown);
  const [, field] = /^cannot decode (?:map key for )?field [\w.]+\.(\w+) from JSON/.exec(rawMessage) ?? [];
  if (field) return invalid(`${field} has a value of the wrong type or range; see the API reference`, field);
  const [, type] = /^cannot decode enum [\w.]+\.(\w+) from JSON/.exec(rawMessage) ?? [];
  if (type) return invalid(`a field of type ${type} has a value that is none of that enum's; see the API reference`);
  if (code === Code.Unimplemented || rawMessage.startsWith("protocol error")) return invalid(rawMessage);
  return invalid("the message cannot be decoded; send this RPC's request as a JSON object or as protobuf");
}

function invalid(message: string, field = ""): Refusal {
  return refusal(RefusalCode.REQUEST_INVALID, message, field);
}
