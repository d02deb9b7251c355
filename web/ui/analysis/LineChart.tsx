// Lines over a shared axis. Dragging zooms in, and a double click zooms out.

import { useEffect, useRef, useState } from "react";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { useTheme, type Theme } from "../app/theme.ts";
import { axisStyle, BYTE_TICKS } from "../chart/axes.ts";
import "../chart/chart.css";
import { useSize } from "../controls/use-size.ts";
import { formatOnAxis } from "./cells.ts";
import type { Axis, Lines } from "./document.ts";
import { colourOf, Legend } from "./Legend.tsx";

const WHOLE_TICKS = Array.from({ length: 16 }, (_, power) => [1, 2, 5].map((n) => n * 10 ** power)).flat();

function axis(measure: Axis, theme: Theme): uPlot.Axis {
  return {
    ...axisStyle(theme),
    ...(measure === "bytes" && { incrs: BYTE_TICKS }),
    values: (_plot, ticks) => ticks.map((tick) => formatOnAxis(tick, measure)),
  };
}

export function LineChart({ chart }: { chart: Lines }) {
  const container = useRef<HTMLDivElement>(null);
  const { width, height } = useSize(container);
  const theme = useTheme();
  const [pointed, setPointed] = useState<number>();

  useEffect(() => {
    if (!container.current || width === 0) return;
    const options: uPlot.Options = {
      width,
      height,
      padding: [10, 28, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: true, dist: 4 } },
      scales: {
        x: { time: false },
        y: { range: (_plot, min, max) => [Math.min(min, 0), max > 0 ? max * 1.05 : 1] },
      },
      axes: [
        { ...axis(chart.x, theme), size: 24, space: 90, ...(chart.x === "count" && { incrs: WHOLE_TICKS }) },
        { ...axis(chart.y, theme), size: 76, space: 32 },
      ],
      series: [
        {},
        ...chart.series.map((one, index) => {
          const colour = theme(colourOf(one, index));
          return { stroke: colour, width: 1.5, ...(index === 0 && { fill: `${colour}22` }) };
        }),
      ],
      hooks: { setCursor: [(plot) => setPointed(plot.cursor.idx ?? undefined)] },
    };
    const plot = new uPlot(
      options,
      [chart.at, ...chart.series.map(({ values }) => values)],
      container.current,
    );
    return () => plot.destroy();
  }, [chart, theme, width, height]);

  const at = chart.at[pointed ?? NaN];
  return (
    <figure className="block panel lines">
      <header>
        <h3>{chart.title}</h3>
        <span className={at === undefined ? "readout muted" : "readout"}>
          {at === undefined ? "Drag to zoom in, double-click to zoom out" : `At ${formatOnAxis(at, chart.x)}`}
        </span>
      </header>
      <div className="plot" ref={container} role="img" aria-label={chart.title} />
      <Legend series={chart.series} y={chart.y} at={pointed} />
    </figure>
  );
}
