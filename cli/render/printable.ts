// Controls can move the cursor or start an escape sequence, and the bidirectional ones reorder what is shown.
const UNPRINTABLE = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;

/** Text that is safe on a terminal and stays on one line: what could do more than show is written as JSON escapes it. */
export function printable(text: string): string {
  return text.replace(UNPRINTABLE, (character) =>
    character < " "
      ? JSON.stringify(character).slice(1, -1)
      : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** A JSON document on a line of its own. */
export function jsonLine(value: unknown): string {
  return `${printable(JSON.stringify(value))}\n`;
}
