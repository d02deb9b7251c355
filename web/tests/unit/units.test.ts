import { expect, test } from "vitest";
import { formatAmount, formatRate, formatShare } from "../../ui/format/units.ts";

test.each([
  [52_631_579, "ns", "52.6 ms"],
  [999_700_000, "ns", "1 s"],
  [90e9, "ns", "1.5 min"],
  [7200e12, "ns", "2,000 h"],
  [1536, "bytes", "1.5 KiB"],
  [3 * 2 ** 30, "bytes", "3 GiB"],
  [123_456, "count", "123,456"],
  [12_345_678, "count", "12.3M"],
] as const)("%d %s reads as %s", (value, unit, text) => {
  expect(formatAmount(value, unit)).toBe(text);
});

test.each([
  [2.5e9, "ns", "2.5"],
  [45_000, "count", "45K"],
  [2 ** 21, "bytes", "2 MiB/s"],
  [0.5, "bytes", "0.5 B/s"],
] as const)("%d %s a second reads as %s", (value, unit, text) => {
  expect(formatRate(value, unit)).toBe(text);
});

test("a share is 0% or 100% only when it is exactly that", () => {
  const shares = [0, 1, 70_040, 99_999, 100_000].map((part) => formatShare(part, 100_000));
  expect(shares).toEqual(["0%", "<0.1%", "70.0%", ">99.9%", "100%"]);
});
