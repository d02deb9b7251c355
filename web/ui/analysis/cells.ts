// A cell's value, and its form for reading.

import { formatAmount, formatShare } from "../format/units.ts";
import type { Axis, Cell, Measure } from "./document.ts";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** Decimal, as vendors state the speed of links and memory. */
const SPEEDS = ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"];

function formatSpeed(speed: number): string {
  const power = SPEEDS.findLastIndex((_, power) => power === 0 || speed >= 0.9995 * 1000 ** power);
  return `${threeDigits.format(speed / 1000 ** power)} ${SPEEDS[power] ?? ""}`;
}

/** Each takes a figure without its sign. */
const FORMATS: Record<Measure, (size: number) => string> = {
  count: (count) => whole.format(count),
  number: (number) => (number < 100 ? threeDigits : whole).format(number),
  time: (micros) => formatAmount(micros * 1000, "ns"),
  share: (share) => (share > 1 ? `${(share * 100).toFixed(1)}%` : formatShare(share, 1)),
  bytes: (bytes) => formatAmount(bytes, "bytes"),
  bandwidth: formatSpeed,
};

export function formatFigure(value: number, measure: Measure): string {
  return `${value < 0 ? "−" : ""}${FORMATS[measure](Math.abs(value))}`;
}

export function formatOnAxis(value: number, axis: Axis): string {
  return formatFigure(value, ({ micros: "time", bytes: "bytes", count: "number" } as const)[axis]);
}

export type Value = { kind: "text" | "code"; value: string } | { kind: Measure; value: number };

/** Undefined for a figure that the input does not hold. */
export function valueOf(cell: Cell | undefined): Value | undefined {
  if (cell === undefined || cell === "missing") return undefined;
  const [kind, value] = Object.entries(cell)[0] ?? [];
  return value === null || value === undefined ? undefined : ({ kind, value } as Value);
}

export function formatValue({ kind, value }: Value): string {
  return typeof value === "string" ? value : formatFigure(value, kind as Measure);
}
