/** One measurement beside its baseline from the same run. Without a baseline, the target bounds the figure itself. */
export interface Row {
  work: string;
  unit: string;
  cordon: number;
  baseline?: { name: string; value: number };
  target?: { atMost: number } | { atLeast: number };
}

export const scoreOf = ({ cordon, baseline }: Row) => (baseline ? cordon / baseline.value : cordon);

export function meetsTarget(row: Row) {
  if (!row.target) return undefined;
  return "atMost" in row.target ? scoreOf(row) <= row.target.atMost : scoreOf(row) >= row.target.atLeast;
}
