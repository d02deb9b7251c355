// Amounts, rates and shares in human units.

import type { Unit } from "../api/types.ts";

type Scale = [size: number, symbol: string][];

const TIME: Scale = [
  [1, "ns"],
  [1e3, "µs"],
  [1e6, "ms"],
  [1e9, "s"],
  [60e9, "min"],
  [3600e9, "h"],
];
const BYTES: Scale = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"].map((symbol, power) => [1024 ** power, symbol]);

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

function scaled(value: number, scale: Scale): string {
  // The margin moves 999.7 ms up to "1 s", where rounding would give "1,000 ms".
  const [size, symbol] = scale.findLast(([size]) => value >= size * 0.9995) ?? scale[0] ?? [1, ""];
  return `${threeDigits.format(value / size)} ${symbol}`;
}

export function formatCount(count: number): string {
  return count < 1e6 ? whole.format(count) : compact.format(count);
}

export function formatAmount(value: number, unit: Unit): string {
  if (unit === "count") return formatCount(value);
  if (value === 0) return "0";
  return scaled(value, unit === "ns" ? TIME : BYTES);
}

/** Formats an amount per second. Time per second is a plain number, such as of cores. */
export function formatRate(perSecond: number, unit: Unit): string {
  if (unit === "bytes") return `${scaled(perSecond, BYTES)}/s`;
  return compact.format(unit === "ns" ? perSecond / 1e9 : perSecond);
}

/** Rounding never turns something into nothing, nor a part into the whole. */
export function formatShare(part: number, total: number): string {
  if (part === 0) return "0%";
  if (part >= total) return "100%";
  const percent = (100 * part) / total;
  if (percent < 0.05) return "<0.1%";
  return percent >= 99.95 ? ">99.9%" : `${percent.toFixed(1)}%`;
}

export function plural(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}
