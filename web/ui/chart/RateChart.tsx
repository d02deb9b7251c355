// A selection's rate over time. Dragging across it picks a range.

import { useEffect, useEffectEvent, useMemo, useRef, useState, type ReactNode } from "react";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import type { Series, TimeRange, Unit } from "../api/types.ts";
import { useTheme, type Theme } from "../app/theme.ts";
import { useSize } from "../controls/use-size.ts";
import { profileType } from "../format/profile-types.ts";
import { describeRange, formatLocal, toRfc3339 } from "../format/time.ts";
import { formatRate, formatShare } from "../format/units.ts";
import { axisStyle, BYTE_TICKS } from "./axes.ts";
import { rangeOfBatches, toBuckets, type Bucket } from "./buckets.ts";
import "./chart.css";

const DAY_SECONDS = 86_400;

function timeTicks(ticks: number[], spacing: number): string[] {
  return ticks.map((seconds) => {
    const local = formatLocal(seconds * 1000);
    if (spacing >= DAY_SECONDS || local.endsWith("00:00:00")) return local.slice(5, 10);
    return local.slice(11, spacing < 60 ? 19 : 16);
  });
}

function axes(unit: Unit, theme: Theme): uPlot.Axis[] {
  const style = axisStyle(theme);
  return [
    {
      ...style,
      size: 22,
      space: 90,
      values: (_plot, ticks, _axis, _space, spacing) => timeTicks(ticks, spacing),
    },
    {
      ...style,
      size: unit === "bytes" ? 78 : 48,
      space: 17,
      ...(unit === "bytes" && { incrs: BYTE_TICKS }),
      values: (_plot, ticks) => ticks.map((tick) => formatRate(tick, unit)),
    },
  ];
}

/** Each bucket is a level line from its start to its end, so one between two gaps still shows. */
function steps(buckets: Bucket[]): uPlot.AlignedData {
  return [
    buckets.flatMap(({ start, end }) => [start / 1000, end / 1000]),
    buckets.flatMap(({ perSecond }) => [perSecond, perSecond]),
  ];
}

function describeBucket({ start, end, perSecond, coverage }: Bucket, { type, unit }: Series): string {
  const when = describeRange({ from: toRfc3339(start), to: toRfc3339(end) });
  if (perSecond === null) return `${when} · no data`;
  const rate = `${when} · ${formatRate(perSecond, unit)} ${profileType(type).rateOf}`;
  return coverage === null || coverage >= 1 ? rate : `${rate} · ${formatShare(coverage, 1)} coverage`;
}

/** A moment to point out, in Unix milliseconds. */
export interface Mark {
  time: number;
  label: string;
}

function addMarks(plot: uPlot, marks: Mark[]): void {
  for (const { time, label } of marks) {
    const left = plot.valToPos(time / 1000, "x");
    if (left < 0 || left > plot.over.clientWidth) continue;
    const line = plot.over.appendChild(document.createElement("div"));
    line.className = "mark";
    line.textContent = label;
    line.style.left = `${left}px`;
  }
}

interface Props {
  series: Series;
  marks?: Mark[];
  /** What dragging does. */
  dragTo?: string;
  onRange: (range: TimeRange) => void;
  /** Shown above the chart. */
  children: ReactNode;
}

export function RateChart({ series, marks, dragTo = "pick a range", onRange, children }: Props) {
  const container = useRef<HTMLDivElement>(null);
  const { width, height } = useSize(container);
  const theme = useTheme();
  const buckets = useMemo(() => toBuckets(series), [series]);
  const [pointedAt, setPointedAt] = useState(NaN);
  const onDrag = useEffectEvent((start: number, end: number) => onRange(rangeOfBatches(start, end)));

  useEffect(() => {
    if (!container.current || width === 0) return;
    const timeAt = (plot: uPlot, x: number) => plot.posToVal(x, "x") * 1000;
    const options: uPlot.Options = {
      width,
      height,
      padding: [8, 24, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: true, setScale: false, dist: 4 } },
      scales: {
        x: { range: [Date.parse(series.from) / 1000, Date.parse(series.to) / 1000] },
        y: { range: (_plot, _min, max) => [0, max > 0 ? max * 1.1 : series.unit === "ns" ? 1e9 : 1] },
      },
      axes: axes(series.unit, theme),
      series: [
        {},
        { stroke: theme("accent"), fill: theme("accent-fill"), width: 1.5, points: { show: false } },
      ],
      hooks: {
        ready: [(plot) => addMarks(plot, marks ?? [])],
        setCursor: [
          (plot) => {
            const { left = -1 } = plot.cursor;
            setPointedAt(left < 0 ? NaN : timeAt(plot, left));
          },
        ],
        setSelect: [
          (plot) => {
            const { left, width } = plot.select;
            if (width <= 0) return;
            onDrag(timeAt(plot, left), timeAt(plot, left + width));
            plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
          },
        ],
      },
    };
    const plot = new uPlot(options, steps(buckets), container.current);
    return () => plot.destroy();
  }, [series, buckets, marks, theme, width, height]);

  const pointed = buckets.find(({ start, end }) => start <= pointedAt && pointedAt < end);
  const { title, rateOf } = profileType(series.type);
  const caption = series.unit === "bytes" ? `Bytes/s ${rateOf}` : `${title}, in ${rateOf}`;
  return (
    <section className="chart panel" aria-label="Rate over time">
      <header>
        {children}
        <span className={pointed ? "readout" : "readout muted"}>
          {pointed ? describeBucket(pointed, series) : `${caption} · drag to ${dragTo}`}
        </span>
      </header>
      <div className="plot" ref={container} role="img" aria-label={`${caption}, ${describeRange(series)}`} />
    </section>
  );
}
