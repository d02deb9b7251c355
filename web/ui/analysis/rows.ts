// Which rows of a table are shown, and in what order.

import { valueOf, type Value } from "./cells.ts";
import type { Table } from "./document.ts";

export interface Row {
  /** Its position in the table. */
  index: number;
  values: (Value | undefined)[];
}

export interface Column {
  index: number;
  heading: string;
  kind: Value["kind"];
  numeric: boolean;
}

export interface Order {
  column: number;
  descending: boolean;
}

/** The table's rows, and the columns that hold anything. */
export function readTable(table: Table): { rows: Row[]; columns: Column[] } {
  const rows = table.rows.map((cells, index) => ({ index, values: cells.map(valueOf) }));
  const columns = table.columns.flatMap((heading, index) => {
    const first = rows.find(({ values }) => values[index])?.values[index];
    return first ? [{ index, heading, kind: first.kind, numeric: typeof first.value === "number" }] : [];
  });
  return { rows, columns };
}

/** The rows whose text holds every word of the filter, in any letter case. */
export function filterRows(rows: Row[], filter: string): Row[] {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length === 0) return rows;
  return rows.filter(({ values }) => {
    const text = values.map((cell) => (typeof cell?.value === "string" ? cell.value : "")).join("\n");
    return words.every((word) => text.toLowerCase().includes(word));
  });
}

const collator = new Intl.Collator("en", { numeric: true });

/** Missing figures come last in either direction, since they are neither small nor large. */
export function sortRows(rows: Row[], order: Order | undefined): Row[] {
  if (!order) return rows;
  return rows.toSorted((first, second) => {
    const [a, b] = [first.values[order.column]?.value, second.values[order.column]?.value];
    if (a === undefined || b === undefined) return Number(a === undefined) - Number(b === undefined);
    const numeric = typeof a === "number" && typeof b === "number";
    return (order.descending ? -1 : 1) * (numeric ? a - b : collator.compare(String(a), String(b)));
  });
}

/** Clicks go through the column's usual order, its reverse, and the report's own order. */
export function orderAfterClick(order: Order | undefined, { index, numeric }: Column): Order | undefined {
  if (order?.column !== index) return { column: index, descending: numeric };
  return order.descending === numeric ? { column: index, descending: !numeric } : undefined;
}
