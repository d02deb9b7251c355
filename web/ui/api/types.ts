// The replies of the HTTP API.

export type Unit = "ns" | "count" | "bytes";

export type FrameKind = "python" | "native" | "gpu" | "linux" | "marker" | "other";

export interface Frame {
  kind: FrameKind;
  name: string;
  /** The source file of a Python frame, or the library of a native one. */
  file: string;
  /** 0 where it is unknown. */
  line: number;
  /** The folded form. */
  text: string;
}

export interface Coverage {
  observed_ns: number;
  elapsed_ns: number;
  ratio: number;
  /** The calls counted, or the samples taken, before any scaling. */
  events: number;
  /** Of the total. Zero says that it is exact. */
  variance: number;
}

export interface Profile {
  type: string;
  unit: Unit;
  from: string;
  to: string;
  total: number;
  /** The ends of the total's 95% interval; null where its error is unknown. */
  low: number | null;
  high: number | null;
  observations: number;
  coverage: Coverage | null;
  frames: Frame[];
  /** Columns, in preorder. A top-level node's parent is -1. */
  nodes: {
    parent: number[];
    frame: number[];
    self: number[];
    total: number[];
    observations: number[];
    low: (number | null)[];
    high: (number | null)[];
  };
}

export interface Series {
  type: string;
  unit: Unit;
  from: string;
  to: string;
  step_ms: number;
  /** The start of each bucket, in Unix milliseconds. */
  times: number[];
  /** A value is the sum in its bucket, and null is a gap. */
  series: {
    labels: Record<string, string>;
    values: (number | null)[];
    coverage: (number | null)[];
    low: (number | null)[];
    high: (number | null)[];
  }[];
}

export interface Labels {
  labels: Record<string, string[]>;
  /** The profile types that have data. */
  types: string[];
}

export interface TimeRange {
  from: string;
  to: string;
}

/** The parameters that pick profiles, in the API and in a page's address alike. */
export interface Selection extends TimeRange {
  type: string;
  query: string;
}
