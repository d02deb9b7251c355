// How far a figure can be trusted.

import type { Profile, Unit } from "../api/types.ts";
import { formatAmount, plural } from "../format/units.ts";

/** Below this many observations, sampling alone can put a figure out by more than half. */
const FEW = 10;

/** Zero is not few: imported folded stacks do not say what they rest on. */
export function areFew(observations: number): boolean {
  return observations > 0 && observations < FEW;
}

/** Whether a profile's total is an estimate, and what it rests on, in words. */
export function evidence({
  unit,
  observations,
  coverage,
}: Pick<Profile, "unit" | "observations" | "coverage">) {
  if (observations === 0) return { estimated: false, basis: "as imported" };
  const count = plural(observations, "observation");
  // Time is always sampled. Calls are counted, and a sample of them takes a stack.
  if (unit === "ns" || !coverage || coverage.ratio < 1 || coverage.variance > 0) {
    return { estimated: true, basis: `estimated from ${count}` };
  }
  const sampled = observations < coverage.events;
  return {
    estimated: false,
    basis: sampled ? `counted exactly, shares estimated from ${count}` : "counted exactly",
  };
}

/** A figure's 95% interval in words, or undefined if it is exact or has none. */
export function describeInterval({ low, high }: Pick<Profile, "low" | "high">, unit: Unit) {
  if (low === null || high === null || low === high) return undefined;
  const [from, to] = [formatAmount(low, unit), formatAmount(high, unit)];
  // Ends that round alike would read as an exact figure.
  return `95% interval ${from === to ? `± ${formatAmount(Math.ceil((high - low) / 2), unit)}` : `${from} to ${to}`}`;
}
