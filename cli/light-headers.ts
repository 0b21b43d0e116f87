/** As much of `Headers` as Connect's client uses. Node's HTTP/2 checks names and values again when it sends them. */
class LightHeaders extends Map<string, string> {
  constructor(init: Iterable<[string, string]> | Record<string, string> = {}) {
    super();
    for (const [name, value] of Symbol.iterator in init ? init : Object.entries(init)) this.append(name, value);
  }

  append(name: string, value: string): void {
    this.set(name, this.has(name) ? `${this.get(name)}, ${value}` : value);
  }

  override get(name: string): string {
    // Null where a Map gives undefined, which Map's type cannot say.
    return (super.get(name.toLowerCase()) ?? null) as string;
  }

  override set(name: string, value: string): this {
    return super.set(name.toLowerCase(), value);
  }

  override has(name: string): boolean {
    return super.has(name.toLowerCase());
  }

  override delete(name: string): boolean {
    return super.delete(name.toLowerCase());
  }
}

/** The first use of Node's own `Headers` loads all of `fetch`, which takes an eighth of a short command's time. */
export function useLightHeaders(): void {
  Object.defineProperty(globalThis, "Headers", { value: LightHeaders });
}
