// A diff as a tree that the flame graph can draw, and how each change reads.

import type { Change, Diff } from "../api/diff.ts";
import { formatAmount } from "../format/units.ts";
import { buildTree, type Node, type Tree } from "../profile/tree.ts";

export interface DiffTree extends Tree {
  changeOf: (node: Node) => Change;
}

/** From the largest fall to the largest rise. Each is a variable of `base.css`. */
export const COLOURS = ["shrank-3", "shrank-2", "shrank-1", "same", "grew-1", "grew-2", "grew-3"];
/** The ratios of the larger side to the smaller at which the colour deepens. */
const DEEPER_AT = [1.25, 2];

const NOTHING: Change = { baseline: 0, current: 0, change: 0, margin: null };

/** A node is as wide as its two sides together, so that what has gone still shows. */
export function buildDiffTree({ frames, nodes, baseline, current, whole }: Diff): DiffTree {
  const sides = (before: number[], after: number[], row: number) => ({
    baseline: (before[row] ?? 0) / (baseline.divisor ?? 1),
    current: (after[row] ?? 0) / (current.divisor ?? 1),
  });
  const widths = (before: number[], after: number[]) =>
    nodes.parent.map((_, row) => {
      const both = sides(before, after, row);
      return both.baseline + both.current;
    });
  const total = widths(nodes.baseline_total, nodes.current_total);
  const self = widths(nodes.baseline_self, nodes.current_self);
  const tree = buildTree({
    frames,
    nodes: { parent: nodes.parent, frame: nodes.frame, self, total, observations: [], low: [], high: [] },
    total: self.reduce((sum, value) => sum + value, 0),
    low: null,
    high: null,
    observations: 0,
  });
  const changeOf = ({ index, parent }: Node): Change => {
    if (!parent) return whole ?? NOTHING;
    const row = index - 1;
    const both = sides(nodes.baseline_total, nodes.current_total, row);
    return { ...both, change: nodes.change[row] ?? 0, margin: nodes.margin[row] ?? null };
  };
  return { ...tree, changeOf };
}

/** Whether sampling alone could account for it. */
export function isNoise({ change, margin }: Change): boolean {
  return Math.abs(change) <= (margin ?? 0);
}

export function colourOfChange(figure: Change): string {
  if (isNoise(figure)) return "same";
  const ratio = Math.max(figure.baseline, figure.current) / Math.min(figure.baseline, figure.current);
  const depth = 1 + DEEPER_AT.filter((step) => ratio >= step).length;
  return `${figure.change > 0 ? "grew" : "shrank"}-${depth}`;
}

export type Measure = Pick<Diff, "normalize" | "unit">;

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** A normalized value, such as `12.5%` or `180 ms/s`. */
export function formatValue(value: number, { normalize, unit }: Measure): string {
  if (normalize === "total") return `${threeDigits.format(100 * value)}%`;
  if (normalize === "none" || value === 0) return formatAmount(value, unit);
  return `${unit === "count" && value < 100 ? threeDigits.format(value) : formatAmount(value, unit)}/s`;
}

export function formatChange({ change }: Change, measure: Measure): string {
  return `${change < 0 ? "−" : change > 0 ? "+" : ""}${formatValue(Math.abs(change), measure)}`;
}
