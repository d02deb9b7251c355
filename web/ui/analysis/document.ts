// A report on traces, as `trace/src/document.rs` writes it. Times are in microseconds.

import type { Profile } from "../api/types.ts";

export type Measure = "count" | "number" | "time" | "share" | "bytes" | "bandwidth";

/** An object with one key. JSON has null for what is not a finite number. */
export type Cell = "missing" | ({ text?: string; code?: string } & Partial<Record<Measure, number | null>>);

export interface Finding {
  title: string;
  cost: number | null;
  cost_is_upper_bound: boolean;
  share: number | null;
  fix: string;
  evidence: string[];
}

export interface Table {
  name: string;
  columns: string[];
  rows: Cell[][];
}

export type Axis = "micros" | "bytes" | "count";

export interface Series {
  name: string;
  values: (number | null)[];
}

export interface Bars {
  chart: "bars";
  title: string;
  labels: string[];
  y: Axis;
  series: Series[];
}

export interface Lines {
  chart: "lines";
  title: string;
  x: Axis;
  at: number[];
  y: Axis;
  series: Series[];
}

export interface HeatMap {
  name: string;
  rows: string[];
  columns: string[];
  cells: (number | null)[][];
}

export interface Flame extends Pick<Profile, "type" | "unit" | "total" | "observations" | "frames"> {
  nodes: Omit<Profile["nodes"], "low" | "high">;
}

export type Block =
  | { block: "text"; content: string }
  | { block: "findings"; content: Finding[] }
  | { block: "figures"; content: [string, Cell][] }
  | { block: "table"; content: Table }
  | { block: "chart"; content: Bars | Lines }
  | { block: "heat_map"; content: HeatMap }
  | { block: "flame"; content: Flame };

export interface Section {
  title: string;
  /** The trace that it is about, where the report has several. */
  trace: string | null;
  blocks: Block[];
}

export interface Document {
  title: string;
  sections: Section[];
}

/** Characters that would reorder the text around them. In JSON they occur only inside strings. */
const BIDI_CONTROLS = /[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

export function parseDocument(json: string): Document {
  const spelt = json.replace(BIDI_CONTROLS, (control) => `\\\\u{${control.charCodeAt(0).toString(16)}}`);
  return JSON.parse(spelt) as Document;
}

export function tracesOf({ sections }: Document): string[] {
  return [...new Set(sections.flatMap(({ trace }) => trace ?? []))];
}

export type KeyedSection = Section & { key: string };

/** The sections on the whole run and on one trace. A section has the same key in every trace. */
export function sectionsOf({ sections }: Document, shown: string | undefined): KeyedSection[] {
  const seen = new Map<string, number>();
  return sections
    .filter(({ trace, blocks }) => blocks.length > 0 && (trace === null || trace === shown))
    .map((section) => {
      const count = (seen.get(section.title) ?? 0) + 1;
      seen.set(section.title, count);
      return { ...section, key: count === 1 ? section.title : `${section.title} ${count}` };
    });
}
