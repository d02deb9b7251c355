import { expect, test } from "vitest";
import type { Series } from "../../ui/api/types.ts";
import { rangeOfBatches, toBuckets } from "../../ui/chart/buckets.ts";

function rates(from: string, to: string, values: (number | null)[]) {
  const series: Series = {
    type: "gpu_launches",
    unit: "count",
    from: `1970-01-01T${from}Z`,
    to: `1970-01-01T${to}Z`,
    step_ms: 60_000,
    times: [0, 60_000, 120_000],
    series: values.length > 0 ? [{ labels: {}, values, coverage: [], low: [], high: [] }] : [],
  };
  return toBuckets(series).map(({ perSecond }) => perSecond);
}

test("a gap stays a gap, and zero stays zero", () => {
  expect(rates("00:00:00", "00:03:00", [120, null, 0])).toEqual([2, null, 0]);
  expect(rates("00:00:00", "00:03:00", [])).toEqual([null, null, null]);
});

test("a steady rate stays level in buckets that the range cuts short", () => {
  // At 5 a second, a batch holds 50. Those at 0:40 and 0:50 are in range, and that at 2:00.
  expect(rates("00:00:33", "00:02:04", [100, 300, 50])).toEqual([5, 5, 5]);
});

test("a drag takes in the batches at both of its ends", () => {
  expect(rangeOfBatches(13_500, 41_000)).toEqual({
    from: "1970-01-01T00:00:10Z",
    to: "1970-01-01T00:00:50Z",
  });
});
