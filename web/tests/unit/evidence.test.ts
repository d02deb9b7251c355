import { expect, test } from "vitest";
import { areFew, describeInterval, evidence } from "../../ui/profile/evidence.ts";

const coverage = { observed_ns: 10, elapsed_ns: 10, ratio: 1, events: 4000, variance: 0 };
const counted = { unit: "count", observations: 4000, coverage } as const;

test.each([
  ["a stack for every call", {}, false, "counted exactly"],
  [
    "a stack for some calls",
    { observations: 200 },
    false,
    "counted exactly, shares estimated from 200 observations",
  ],
  [
    "probes that were off at times",
    { coverage: { ...coverage, ratio: 0.5 } },
    true,
    "estimated from 4,000 observations",
  ],
  [
    "a total with variance",
    { coverage: { ...coverage, variance: 9 } },
    true,
    "estimated from 4,000 observations",
  ],
  ["unknown coverage", { coverage: null }, true, "estimated from 4,000 observations"],
  ["sampled time", { unit: "ns", observations: 1 }, true, "estimated from 1 observation"],
  ["an import", { unit: "ns", observations: 0 }, false, "as imported"],
] as const)("%s is described as what it is", (_what, changes, estimated, basis) => {
  expect(evidence({ ...counted, ...changes })).toEqual({ estimated, basis });
});

test("an unknown number of observations is not called few", () => {
  expect([0, 1, 9, 10].map(areFew)).toEqual([false, true, true, false]);
});

test.each([
  [900e6, 1.2e9, "95% interval 900 ms to 1.2 s"],
  [5.001e9, 5.003e9, "95% interval ± 1 ms"],
  [7, 7, undefined],
  [null, null, undefined],
])("an interval from %s to %s reads as %s", (low, high, words) => {
  expect(describeInterval({ low, high }, "ns")).toBe(words);
});
