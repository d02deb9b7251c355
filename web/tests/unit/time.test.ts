import { beforeAll, expect, test, vi } from "vitest";
import { describeRange, fromEditable, toEditable } from "../../ui/format/time.ts";

beforeAll(() => {
  vi.stubEnv("TZ", "Asia/Kolkata");
});

test.each(["2026-01-31T08:30:00Z", "2026-01-31T09:30:00+01:00", "1769848200", "1769848200000"])(
  "%s is edited in local time",
  (time) => {
    expect(toEditable(time)).toBe("2026-01-31 14:00:00");
  },
);

test("a typed local time is sent in UTC", () => {
  expect(fromEditable(" 2026-01-31 14:00 ")).toBe("2026-01-31T08:30:00Z");
  expect(fromEditable("2026-01-31")).toBe("2026-01-30T18:30:00Z");
});

test.each(["now-15m", "yesterday", "2026-02-30 10:00", "2026-01-31 25:00", "9".repeat(30)])(
  "%s is left for the server to judge",
  (text) => {
    expect([fromEditable(text), toEditable(text)]).toEqual([text, text]);
  },
);

test.each([
  ["now-1h", "now", "Last hour"],
  ["now-15m", "now", "Last 15 minutes"],
  ["now-2h", "now-1h", "now-2h to now-1h"],
  ["2026-01-31T08:30:00Z", "2026-01-31T09:00:10Z", "2026-01-31 14:00:00 to 14:30:10"],
  ["2026-01-31T08:30:00Z", "2026-01-31T19:00:00Z", "2026-01-31 14:00:00 to 2026-02-01 00:30:00"],
])("%s to %s reads as %s", (from, to, text) => {
  expect(describeRange({ from, to })).toBe(text);
});
