import { expect, test } from "vitest";
import type { Frame } from "../../ui/api/types.ts";
import { colourOfChange, formatChange } from "../../ui/diff/changes.ts";
import { isFunctionOf } from "../../ui/format/names.ts";
import { surroundings } from "../../ui/regressions/surroundings.ts";

const figure = (baseline: number, current: number, margin: number | null = 0) => ({
  baseline,
  current,
  change: current - baseline,
  margin,
});

test.each([
  [figure(10, 11), "grew-1"],
  [figure(10, 15), "grew-2"],
  [figure(0, 1), "grew-3"],
  [figure(15, 10, null), "shrank-2"],
  [figure(1, 0), "shrank-3"],
  [figure(0, 3, 5), "same"],
  [figure(4, 4, null), "same"],
])("%o is drawn as %s", (change, colour) => {
  expect(colourOfChange(change)).toBe(colour);
});

test.each([
  [figure(0.1, 0.225), "total", "ns", "+12.5%"],
  [figure(3e8, 2e8), "second", "ns", "−100 ms/s"],
  [figure(0, 0.25), "second", "count", "+0.25/s"],
  [figure(0, 2048), "none", "bytes", "+2 KiB"],
] as const)("%o by %s in %s reads %s", (change, normalize, unit, text) => {
  expect(formatChange(change, { normalize, unit })).toBe(text);
});

test("a cause is found on any line and in any folder, but not in a namesake", () => {
  const frame: Frame = { kind: "python", name: "log", file: "/41/t.py", line: 0, text: "log (/41/t.py)" };
  const causes = ["log (/40/t.py:7)", "log (t.py:7)", "log (/41/u.py:7)", "blog (/41/t.py:7)"];
  expect(causes.map((cause) => isFunctionOf(frame, cause))).toEqual([true, true, false, false]);
});

test("a chart starts before the regression, and never runs into the future", () => {
  const at = (clock: string) => `2026-01-31T${clock}:00Z`;
  const after = { query: '{rank="3"}', from: at("12:00"), to: at("12:10") };
  const regression = { service: "s", started_at: at("12:00"), before: null, after };
  expect(surroundings(regression, Date.parse(at("23:00")))).toEqual({
    ...after,
    from: at("11:50"),
    to: at("12:30"),
  });
  expect(surroundings(regression, Date.parse(at("12:15"))).to).toBe(at("12:15"));
});
