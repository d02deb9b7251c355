import type uPlot from "uplot";
import type { Theme } from "../app/theme.ts";

/** Powers of two, which read as round numbers of KiB and MiB. */
export const BYTE_TICKS = Array.from({ length: 60 }, (_, power) => 2 ** power);

export function axisStyle(theme: Theme): uPlot.Axis {
  return {
    stroke: theme("muted"),
    font: `11px ${theme("font")}`,
    grid: { stroke: theme("grid"), width: 1 },
    ticks: { show: false },
  };
}
