// Turns the sums of a series into rates, and a drag on the chart into a time range.

import type { Series, TimeRange } from "../api/types.ts";
import { toRfc3339 } from "../format/time.ts";

/** Agents cut batches on multiples of this, and a batch belongs to the range that holds its start. */
const BATCH_MS = 10_000;

export interface Bucket {
  start: number;
  end: number;
  /** Null is a gap. */
  perSecond: number | null;
  coverage: number | null;
}

const floorToBatch = (time: number) => Math.floor(time / BATCH_MS) * BATCH_MS;
const ceilToBatch = (time: number) => Math.ceil(time / BATCH_MS) * BATCH_MS;

export function toBuckets({ from, to, step_ms, times, series: [sums] }: Series): Bucket[] {
  const [first, last] = [ceilToBatch(Date.parse(from)), ceilToBatch(Date.parse(to))];
  return times.map((time, index) => {
    // The range can cut the outer buckets short, and their sums then cover less than a step.
    const [cutStart, cutEnd] = [Math.max(time, first), Math.min(time + step_ms, last)];
    const [start, end] = cutStart < cutEnd ? [cutStart, cutEnd] : [time, time + step_ms];
    const sum = sums?.values[index] ?? null;
    return {
      start,
      end,
      perSecond: sum === null ? null : (sum * 1000) / (end - start),
      coverage: sums?.coverage[index] ?? null,
    };
  });
}

/** The range of every batch that the span touches. */
export function rangeOfBatches(start: number, end: number): TimeRange {
  return { from: toRfc3339(floorToBatch(start)), to: toRfc3339(ceilToBatch(end)) };
}
