import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import type { RequestOptions } from "@modelcontextprotocol/sdk/shared/protocol.js";
import { PROGRAM } from "./cli.js";

/** The MCP SDK's own client, on `cordon mcp` with these flags. */
export async function mcpClient(flags: string[] = [], env: Record<string, string> = {}, program = PROGRAM) {
  const transport = new StdioClientTransport({ command: process.execPath, args: [program, "mcp", ...flags], env });
  const client = new Client({ name: "test", version: "0" });
  await client.connect(transport);

  async function result(name: string, input: object, isError: boolean, options?: RequestOptions): Promise<string> {
    const answer = await client.callTool({ name, arguments: { ...input } }, undefined, options);
    const [{ text }] = answer.content as { text: string }[];
    if (Boolean(answer.isError) !== isError) throw new Error(`${name} gave isError=${answer.isError}: ${text}`);
    return text;
  }
  return {
    client,
    pid: transport.pid,
    /** The text of a call that must succeed. */
    call: (name: string, input: object = {}, options?: RequestOptions) => result(name, input, false, options),
    /** The text of a call that must fail. */
    failure: (name: string, input: object) => result(name, input, true),
    [Symbol.asyncDispose]: () => client.close(),
  };
}

export type McpClient = Awaited<ReturnType<typeof mcpClient>>;
