import type { FrameKind } from "../api/types.ts";

/** In the legend's order. Each kind's colours are `--KIND` and `--on-KIND` in `base.css`. */
export const KINDS = new Map<FrameKind, string>([
  ["python", "Python"],
  ["native", "Native"],
  ["gpu", "GPU kernel"],
  ["linux", "Linux"],
  ["marker", "Marker"],
  ["other", "Other"],
]);
