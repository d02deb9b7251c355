import { expect, test } from "vitest";
import { formatFigure } from "../../ui/analysis/cells.ts";
import { parseDocument, sectionsOf, tracesOf, type Section } from "../../ui/analysis/document.ts";
import { filterRows, readTable, sortRows, type Row } from "../../ui/analysis/rows.ts";

const { rows, columns } = readTable({
  name: "Kernels",
  columns: ["Kernel", "Time", "Occupancy"],
  rows: [
    [{ code: "gemm_10" }, { time: 9 }, "missing"],
    [{ code: "Softmax" }, "missing", { share: null }],
    [{ code: "gemm_9" }, { time: 1000 }, "missing"],
  ],
});
const names = (rows: Row[]) => rows.map(({ values }) => values[0]?.value);

test("a column with no figure is left out", () => {
  expect(columns.map(({ heading }) => heading)).toEqual(["Kernel", "Time"]);
});

test("figures sort by value, and a missing one comes last in either direction", () => {
  expect(names(sortRows(rows, { column: 1, descending: true }))).toEqual(["gemm_9", "gemm_10", "Softmax"]);
  expect(names(sortRows(rows, { column: 1, descending: false }))).toEqual(["gemm_10", "gemm_9", "Softmax"]);
});

test("a filter needs every word, in any letter case", () => {
  expect(names(filterRows(rows, " 9  GEMM"))).toEqual(["gemm_9"]);
  expect(names(filterRows(rows, "soft"))).toEqual(["Softmax"]);
});

test("a figure keeps its sign, and a share may pass the whole", () => {
  expect(formatFigure(-1234.5, "time")).toBe("−1.23 ms");
  expect(formatFigure(2.5, "share")).toBe("250.0%");
  expect(formatFigure(25.04e9, "bandwidth")).toBe("25 GB/s");
  expect(formatFigure(12_345_678, "count")).toBe("12,345,678");
});

test("a trace is shown with the sections on the whole run, each under its own key", () => {
  const blocks: Section["blocks"] = [{ block: "text", content: "" }];
  const sections = [null, "rank 0", "rank 1"].map((trace) => ({ title: "Findings", trace, blocks }));
  const report = { title: "", sections };
  expect(tracesOf(report)).toEqual(["rank 0", "rank 1"]);
  expect(sectionsOf(report, "rank 1").map(({ key, trace }) => [key, trace])).toEqual([
    ["Findings", null],
    ["Findings 2", "rank 1"],
  ]);
});

test("a character that would reorder a name is spelt out", () => {
  expect(parseDocument(JSON.stringify({ title: "a\\\u202eb" })).title).toBe("a\\\\u{202e}b");
});
