// The order of the table of frames.

import type { FrameTotal } from "./totals.ts";

export type Column = "name" | "self" | "total";

export interface Order {
  column: Column;
  reversed: boolean;
}

const collator = new Intl.Collator("en", { numeric: true });
const byName = (a: FrameTotal, b: FrameTotal) => collator.compare(a.frame.text, b.frame.text);

/** Each column's usual order. Among equal totals, callers come before their callees. */
const COMPARE: Record<Column, (a: FrameTotal, b: FrameTotal) => number> = {
  name: byName,
  self: (a, b) => b.self - a.self || b.total - a.total,
  total: (a, b) => b.total - a.total || a.largest.depth - b.largest.depth,
};

export function parseOrder(sort: string): Order {
  const column = sort.replace(/^-/, "");
  return {
    column: column === "name" || column === "total" ? column : "self",
    reversed: sort.startsWith("-"),
  };
}

/** The `sort` parameter after a click on a column's heading. */
export function sortAfterClick({ column, reversed }: Order, clicked: Column): string {
  return clicked === column && !reversed ? `-${clicked}` : clicked;
}

export function sortTotals(totals: FrameTotal[], { column, reversed }: Order): FrameTotal[] {
  const sorted = totals.toSorted(COMPARE[column]);
  return reversed ? sorted.reverse() : sorted;
}
