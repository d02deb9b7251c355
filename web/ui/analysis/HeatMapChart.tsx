// Time by row and column. The canvas has one pixel for each cell, and CSS stretches it.

import { useEffect, useRef, useState, type CSSProperties, type MouseEvent } from "react";
import { useTheme } from "../app/theme.ts";
import { formatFigure } from "./cells.ts";
import type { HeatMap } from "./document.ts";

/** The opacity of the shortest time, which must still differ from a cell where nothing ran. */
const FAINTEST = 0.08;

/** With more columns, lines between them would hide the cells. */
const MOST_RULED = 100;

const longestOf = (times: (number | null)[]) => times.reduce<number>((a, b) => Math.max(a, b ?? 0), 0);

export function HeatMapChart({ map }: { map: HeatMap }) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const theme = useTheme();
  const [byRow, setByRow] = useState(false);
  const [pointed, setPointed] = useState<[row: number, column: number]>();

  useEffect(() => {
    const context = canvas.current?.getContext("2d");
    if (!context) return;
    context.clearRect(0, 0, map.columns.length, map.rows.length);
    context.fillStyle = theme("grew-3");
    const longestOfAll = longestOf(map.cells.map(longestOf));
    map.cells.forEach((times, row) => {
      const longest = (byRow ? longestOf(times) : longestOfAll) || 1;
      times.forEach((time, column) => {
        if (time === null) return;
        context.globalAlpha = FAINTEST + ((1 - FAINTEST) * Math.max(time, 0)) / longest;
        context.fillRect(column, row, 1, 1);
      });
    });
  }, [map, byRow, theme]);

  const onMouseMove = ({ currentTarget, clientX, clientY }: MouseEvent) => {
    const { left, top, width, height } = currentTarget.getBoundingClientRect();
    const cell = (share: number, count: number) =>
      Math.max(Math.min(Math.floor(share * count), count - 1), 0);
    setPointed([
      cell((clientY - top) / height, map.rows.length),
      cell((clientX - left) / width, map.columns.length),
    ]);
  };
  const [row, column] = pointed ?? [NaN, NaN];
  const time = map.cells[row]?.[column];
  const took = typeof time === "number" ? formatFigure(time, "time") : "did not run";

  return (
    <figure className="block panel heat-map">
      <header>
        <h3>{map.name}</h3>
        <span className="readout">{pointed && [map.rows[row], map.columns[column], took].join(" · ")}</span>
        <select
          aria-label="Colour scale"
          value={String(byRow)}
          onChange={(event) => setByRow(event.target.value === "true")}
        >
          <option value="false">One scale</option>
          <option value="true">A scale for each row</option>
        </select>
      </header>
      <div className="grid">
        <ul className="names">
          {map.rows.map((name, index) => (
            <li key={index} title={name} aria-current={index === row || undefined}>
              {name}
            </li>
          ))}
        </ul>
        <div
          className="cells"
          style={{ "--columns": map.columns.length <= MOST_RULED ? map.columns.length : 1 } as CSSProperties}
        >
          <canvas
            ref={canvas}
            width={map.columns.length}
            height={map.rows.length}
            role="img"
            aria-label={map.name}
            onMouseMove={onMouseMove}
            onMouseLeave={() => setPointed(undefined)}
          />
        </div>
        <ul className="longest muted" aria-label="Longest time of each row">
          {map.cells.map((times, index) => (
            <li key={index}>{formatFigure(longestOf(times), "time")}</li>
          ))}
        </ul>
        <p className="ends muted">
          <span>{map.columns[0]}</span> <span>{map.columns.length > 1 && map.columns.at(-1)}</span>
        </p>
        <p className="longest muted">longest</p>
      </div>
    </figure>
  );
}
