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

/** The processes of a dump that are in the same place. */
export interface DumpGroup {
  id: string;
  standing: "odd" | "usual" | "unknown" | "helper";
  who: string;
  place: string;
  /** One process's working threads, with frames root first. */
  threads: { name: string; state: string; holds_gil: boolean; frames: string[] }[];
}

export interface AttachedTrace {
  id: string;
  who: string;
  first_finding: string | null;
}

export interface Capture {
  id: string;
  kind: "dump" | "burst";
  time: string;
  state: "done" | "partial" | "failed";
  message: string;
  /** The odd ones first. */
  groups: DumpGroup[];
  traces: AttachedTrace[];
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
  captures?: Capture[];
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
