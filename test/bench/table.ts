import { meetsTarget, type Row, scoreOf } from "./row.js";

export const TABLE_HEAD = "| work | Cordon | baseline | ratio | target | met |\n|---|--:|---|--:|---|---|";

const figure = (value) => Number(value.toPrecision(3)).toLocaleString("en");

/** One line of a Markdown table. */
export function rowLine(row: Row) {
  const { work, unit, cordon, baseline, target } = row;
  const bound = target && ("atMost" in target ? `at most ${target.atMost}` : `at least ${target.atLeast}`);
  const cells = [
    work,
    `${figure(cordon)} ${unit}`,
    baseline && `${figure(baseline.value)} ${unit}, ${baseline.name}`,
    baseline && scoreOf(row).toFixed(2),
    bound && (baseline ? bound : `${bound} ${unit}`),
    target && (meetsTarget(row) ? "yes" : "**no**"),
  ];
  return `| ${cells.map((cell) => cell ?? "").join(" | ")} |`;
}
