import { formatOnAxis } from "./cells.ts";
import type { Axis, Series } from "./document.ts";

const COLOURS = 12;

/** The name of a series' colour in `charts.css`. Time in which nothing ran is grey. */
export function colourOf({ name }: Series, index: number): string {
  return /^idle$/i.test(name) ? "series-idle" : `series-${index % COLOURS}`;
}

/** A chart's series, with their values at the point that the pointer is on. */
export function Legend({ series, y, at }: { series: Series[]; y: Axis; at: number | undefined }) {
  return (
    <ul className="series" aria-label="Legend">
      {series.map((one, index) => {
        const value = one.values[at ?? NaN];
        return (
          <li key={index}>
            <span className="swatch" style={{ background: `var(--${colourOf(one, index)})` }} /> {one.name}{" "}
            <b>{typeof value === "number" && formatOnAxis(value, y)}</b>
          </li>
        );
      })}
    </ul>
  );
}
