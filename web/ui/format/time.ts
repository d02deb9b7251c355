// Times as the API writes them, and as a person reads and types them: in the browser's time zone.

import type { TimeRange } from "../api/types.ts";
import { plural } from "./units.ts";

const SPANS: Record<string, string> = { s: "second", m: "minute", h: "hour", d: "day", w: "week" };

/** Unix seconds stay below this until the year 5138, and milliseconds passed it in 1973. */
const FIRST_MILLISECOND = 1e11;

export function isRelative(time: string): boolean {
  return time.startsWith("now");
}

/** Unix milliseconds, or NaN if the time is relative or malformed. */
function parseAbsolute(time: string): number {
  if (/^\d+(\.\d+)?$/.test(time)) return Number(time) * (Number(time) < FIRST_MILLISECOND ? 1000 : 1);
  return /^\d{4}-\d\d-\d\dT/.test(time) ? Date.parse(time) : NaN;
}

export function toRfc3339(milliseconds: number): string {
  return new Date(milliseconds).toISOString().replace(".000Z", "Z");
}

/** As `2026-01-31 14:00:00`. */
export function formatLocal(milliseconds: number): string {
  const offset = new Date(milliseconds).getTimezoneOffset() * 60_000;
  return new Date(milliseconds - offset).toISOString().slice(0, 19).replace("T", " ");
}

export function toEditable(time: string): string {
  const milliseconds = new Date(parseAbsolute(time)).getTime();
  return Number.isNaN(milliseconds) ? time : formatLocal(milliseconds);
}

/** Anything but a local time goes through unchanged, for the server to read or to explain. */
export function fromEditable(input: string): string {
  const text = input.trim();
  const [, day, clock = "00:00"] = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d)?))?$/.exec(text) ?? [];
  const milliseconds = day ? Date.parse(`${day}T${clock}`) : NaN;
  // `Date` rolls 30 February over into March.
  const real = day && !Number.isNaN(milliseconds) && formatLocal(milliseconds).startsWith(day);
  return real ? toRfc3339(milliseconds) : text;
}

export function describeRange({ from, to }: TimeRange): string {
  const [, count, symbol = ""] = /^now-(\d+)([a-z])$/.exec(from) ?? [];
  const span = SPANS[symbol];
  if (span && to === "now") return `Last ${count === "1" ? span : plural(Number(count), span)}`;

  const [start, end] = [toEditable(from), toEditable(to)];
  const day = /^\d{4}-\d\d-\d\d /.exec(start)?.[0];
  return `${start} to ${day && end.startsWith(day) ? end.slice(day.length) : end}`;
}
