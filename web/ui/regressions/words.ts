// How a regression's kind, state and figures read on a page.

import type { Regression, State } from "../api/regressions.ts";

const KINDS = new Map([
  ["costlier_function", "Costlier function"],
  ["new_sync", "New wait for the GPU"],
  ["graph_fallback", "Graph fell back to eager"],
  ["kernel_replaced", "Kernel replaced"],
  ["starved_gpu", "GPU waits for data"],
  ["gil_contention", "GIL contention"],
  ["garbage_collection", "Garbage collection"],
  ["straggler", "Straggler"],
  ["gpu_throttling", "GPU throttling"],
  ["cpu_throttling", "CPU throttling"],
  ["memory_growth", "Device memory grows"],
  ["stall", "Stalled job"],
  ["pinned_workers", "Pinned workers"],
  ["rule", "Threshold rule"],
]);

export const STATES: Record<State, string> = {
  open: "Open",
  acknowledged: "Acknowledged",
  muted: "Muted",
  resolved: "Resolved",
};

export function describeKind({ kind }: Regression): string {
  return KINDS.get(kind) ?? kind.replaceAll("_", " ");
}

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const percent = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, style: "percent" });

/** Unlike a share, it can pass 100%. */
export function formatPercent(ratio: number): string {
  return percent.format(ratio);
}

/** The figures that are known, the most telling first, each with its meaning. */
export function impact({ gpu_hours_per_day, slowdown, cost, before }: Regression): [string, string][] {
  const figures: [string, string][] = [];
  if (gpu_hours_per_day !== null)
    figures.push([`≈ ${threeDigits.format(gpu_hours_per_day)}`, "GPU-hours a day"]);
  if (slowdown !== null)
    figures.push([formatPercent(Math.abs(slowdown)), slowdown < 0 ? "shorter steps" : "longer steps"]);
  if (cost !== null) figures.push([formatPercent(cost), before ? "more cost" : "of the job’s time"]);
  return figures;
}
