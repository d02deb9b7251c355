// The parameters and the reply of `/api/v1/diff`.

import type { Coverage, Frame, Selection, TimeRange, Unit } from "./types.ts";

export type Normalize = "total" | "second" | "none";

/** A selector and a range. */
export interface Side extends TimeRange {
  query: string;
}

/** In the API and in a page's address alike. An empty value takes the server's default. */
export interface Comparison extends Selection {
  baseline_query: string;
  baseline_from: string;
  baseline_to: string;
  normalize: string;
  by: string;
}

export function sidesOf(baseline: Side, { query, from, to }: Side) {
  return {
    query,
    from,
    to,
    baseline_query: baseline.query,
    baseline_from: baseline.from,
    baseline_to: baseline.to,
  };
}

/** One figure on both sides, after normalizing. */
export interface Change {
  baseline: number;
  current: number;
  change: number;
  /** How far the change may be out through sampling; null where that is unknown. */
  margin: number | null;
}

export interface DiffSide extends Side {
  /** Null where nothing was watched. */
  total: number | null;
  observations: number;
  coverage: Coverage | null;
  divisor: number | null;
}

export interface DiffRow extends Omit<Frame, "text"> {
  /** The folded form, with the line that grew most. */
  frame: string;
  self: Change;
  total: Change;
}

export interface Diff {
  type: string;
  unit: Unit;
  normalize: Normalize;
  by: "function" | "line";
  baseline: DiffSide;
  current: DiffSide;
  /** Why the sides cannot be compared. `whole` is then null. */
  note: string | null;
  whole: Change | null;
  grew: DiffRow[];
  shrank: DiffRow[];
  frames: Frame[];
  /** Columns, in preorder. A top-level node's parent is -1. */
  nodes: {
    parent: number[];
    frame: number[];
    baseline_self: number[];
    baseline_total: number[];
    current_self: number[];
    current_total: number[];
    change: number[];
    margin: (number | null)[];
  };
}
