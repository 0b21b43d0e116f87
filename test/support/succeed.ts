import { type RunOptions, startProcess } from "./cli.js";

/** The stdout of a program that must exit with 0. */
export async function succeed(argv: string[], options?: RunOptions): Promise<string> {
  const { status, stdout, stderr } = await startProcess(argv, options).done;
  if (status !== 0) throw new Error(`${argv.join(" ")} exited with ${status}:\n${stdout}${stderr}`);
  return stdout;
}
