import { type DescField, type DescMessage, ScalarType } from "@bufbuild/protobuf";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";

const [QUOTE, BACKSLASH, COMMA, OPEN_LIST, OPEN_OBJECT] = Buffer.from('"\\,[{');

const WIRE_TYPES: Partial<Record<ScalarType, WireType>> = {
  [ScalarType.STRING]: WireType.LengthDelimited,
  [ScalarType.BYTES]: WireType.LengthDelimited,
  [ScalarType.DOUBLE]: WireType.Bit64,
  [ScalarType.FIXED64]: WireType.Bit64,
  [ScalarType.SFIXED64]: WireType.Bit64,
  [ScalarType.FLOAT]: WireType.Bit32,
  [ScalarType.FIXED32]: WireType.Bit32,
  [ScalarType.SFIXED32]: WireType.Bit32,
};

function wireTypeOf({ fieldKind, message, scalar }: DescField): WireType {
  return message || fieldKind === "map"
    ? WireType.LengthDelimited
    : ((scalar && WIRE_TYPES[scalar]) ?? WireType.Varint);
}

/** The values in a protobuf message at any depth, counted no further than just past `most`. Throws if it is malformed. */
export function countProtobufItems(schema: DescMessage | undefined, bytes: Uint8Array, most: number): number {
  const reader = new BinaryReader(bytes);
  let count = 0;
  for (; reader.pos < reader.len && count <= most; count++) {
    const [number, wireType] = reader.tag();
    const field = schema?.fields.find((candidate) => candidate.number === number);
    if (field && wireType !== wireTypeOf(field)) {
      // The decoder goes by the field's type, and so would read other bytes than were counted.
      if (field.fieldKind !== "list" || wireType !== WireType.LengthDelimited) throw new Error("wrong wire type");
      count += reader.bytes().length;
    } else if (field?.fieldKind === "map") count += countProtobufItems(undefined, reader.bytes(), most - count);
    else if (field?.message) count += countProtobufItems(field.message, reader.bytes(), most - count);
    else reader.skip(wireType, number);
  }
  return count;
}

export function countJsonItems(bytes: Uint8Array): number {
  let count = 0;
  for (let at = 0, inText = false; at < bytes.length; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) inText = !inText;
    else if (byte === BACKSLASH) at++;
    else if (!inText && (byte === COMMA || byte === OPEN_LIST || byte === OPEN_OBJECT)) count++;
  }
  return count;
}
