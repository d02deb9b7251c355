// Stacked bars. A few lie in rows under their names; many stand side by side.

import { memo, useState } from "react";
import { formatShare } from "../format/units.ts";
import { formatOnAxis } from "./cells.ts";
import type { Bars } from "./document.ts";
import { colourOf, Legend } from "./Legend.tsx";

const MOST_ROWS = 16;
/** The least share of the longest bar that has room for its figure. */
const LABELLED = 0.07;

const Stacks = memo(function Stacks({ chart, onPoint }: { chart: Bars; onPoint: (bar?: number) => void }) {
  const { labels, series, title, y } = chart;
  const sum = (bar: number, size: (value: number) => number) =>
    series.reduce((total, { values }) => total + size(values[bar] ?? 0), 0);
  const lengths = labels.map((_, bar) => sum(bar, Math.abs));
  const longest = lengths.reduce((a, b) => Math.max(a, b), 0) || 1;
  const inRows = labels.length <= MOST_ROWS;

  const stack = (bar: number) => (
    <div className="stack">
      {series.map((one, index) => {
        const value = one.values[bar] ?? 0;
        const [size, colour] = [Math.abs(value), colourOf(one, index)];
        return (
          size > 0 && (
            <span
              key={index}
              className={value < 0 ? `${colour} negative` : colour}
              style={{ flexBasis: `${(100 * size) / longest}%`, backgroundColor: `var(--${colour})` }}
            >
              {inRows &&
                size !== lengths[bar] &&
                size / longest >= LABELLED &&
                formatShare(size, lengths[bar] ?? 0)}
            </span>
          )
        );
      })}
    </div>
  );

  return (
    <div className={inRows ? "rows" : "columns"} role="img" aria-label={title} onMouseLeave={() => onPoint()}>
      {!inRows && (
        <p className="scale muted">
          <span>{formatOnAxis(longest, y)}</span> <span>0</span>
        </p>
      )}
      <div className="stacks">
        {labels.map((label, bar) => (
          <div key={bar} onMouseEnter={() => onPoint(bar)}>
            {inRows && <span title={label}>{label}</span>}
            {stack(bar)}
            {inRows && <span>{formatOnAxis(sum(bar, Number), y)}</span>}
          </div>
        ))}
      </div>
      {!inRows && (
        <p className="ends muted">
          <span>{labels[0]}</span> <span>{labels.at(-1)}</span>
        </p>
      )}
    </div>
  );
});

export function BarChart({ chart }: { chart: Bars }) {
  const [pointed, setPointed] = useState<number>();
  return (
    <figure className="block panel bars">
      <header>
        <h3>{chart.title}</h3>
        <span className="readout">{chart.labels[pointed ?? NaN]}</span>
      </header>
      <Stacks chart={chart} onPoint={setPointed} />
      <Legend series={chart.series} y={chart.y} at={chart.labels.length === 1 ? 0 : pointed} />
    </figure>
  );
}
