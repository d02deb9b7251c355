// The replies about regressions, and about what a language model says of them.

import type { Side } from "./diff.ts";

export type State = "open" | "acknowledged" | "muted" | "resolved";

export type Action = "acknowledge" | "mute" | "resolve" | "reopen";

export interface Cause {
  /** In its folded form. */
  frame: string;
  /** Its cost for the same work, as a share of the whole cost before. */
  before: number | null;
  after: number;
  /** Its share of the change. */
  explains: number;
}

export interface Separator {
  name: string;
  before: string | null;
  after: string;
}

export interface Regression {
  id: string;
  service: string;
  type: string;
  kind: string;
  subject: string;
  started_at: string;
  detected_at: string;
  summary: string;
  /** How much longer a step takes: 0.18 is 18%. */
  slowdown: number | null;
  /** What it adds for the same work, or with no baseline its share of the job's time. */
  cost: number | null;
  gpu_hours_per_day: number | null;
  /** The likeliest first. */
  causes: Cause[];
  separators: Separator[];
  evidence: string[];
  /** Null where there is no baseline. */
  before: Side | null;
  after: Side;
  state: State;
  ended_at: string | null;
  resolution: string | null;
}

export interface Explanation {
  model: string;
  /** Each is null where none of its claims was kept. */
  summary: string | null;
  cause: string | null;
  fix: string | null;
  severity: string;
  dropped: { claim: string; reason: string }[];
}

export interface ExplanationStatus {
  state: "off" | "pending" | "done" | "failed";
  error: string | null;
  explanation: Explanation | null;
}
