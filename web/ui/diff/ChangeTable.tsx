// What grew, and then what shrank. It is also the differential flame graph's text alternative.

import { useState } from "react";
import { DIFF_ROWS } from "../api/client.ts";
import type { Diff, DiffRow } from "../api/diff.ts";
import type { Frame } from "../api/types.ts";
import { isSameFunction } from "../format/names.ts";
import { plural } from "../format/units.ts";
import { FrameCell } from "../profile/FrameCell.tsx";
import { colourOfChange, formatChange, formatValue, isNoise } from "./changes.ts";

interface Props {
  diff: Diff;
  column: "self" | "total";
  search: string;
  selected: Frame;
  onSelect: (row: DiffRow) => void;
}

/** Whether a frame of the diff's tree is the row's. Matched by function, those have no line. */
export function isOfRow(frame: Frame, row: DiffRow): boolean {
  return isSameFunction(frame, row) && (frame.line === 0 || frame.line === row.line);
}

export function ChangeTable({ diff, column, search, selected, onSelect }: Props) {
  const [withNoise, setWithNoise] = useState(false);
  const text = search.trim().toLowerCase();
  const found = [...diff.grew, ...diff.shrank].filter(({ frame }) => frame.toLowerCase().includes(text));
  const changed = found.filter((row) => !isNoise(row[column]));
  const noise = found.filter((row) => isNoise(row[column]));
  const isCut = [diff.grew, diff.shrank].some((rows) => rows.length >= DIFF_ROWS);

  return (
    <div className="top changes">
      <table aria-label="Changed frames">
        <thead>
          <tr>
            <th scope="col">{diff.by === "line" ? "Line" : "Function"}</th>
            <th scope="col">Baseline</th>
            <th scope="col">Current</th>
            <th scope="col">Change</th>
          </tr>
        </thead>
        <tbody>
          {(withNoise ? [...changed, ...noise] : changed).map((row, index) => {
            const figure = row[column];
            return (
              <tr
                key={index}
                className={isNoise(figure) ? "few" : undefined}
                aria-current={isOfRow(selected, row) || undefined}
                onClick={() => onSelect(row)}
              >
                <FrameCell frame={{ ...row, text: row.frame }} />
                <td>{formatValue(figure.baseline, diff)}</td>
                <td>{formatValue(figure.current, diff)}</td>
                <td>
                  <b>{formatChange(figure, diff)}</b>
                  {figure.margin !== null && (
                    <span className="amount muted"> ± {formatValue(figure.margin, diff)}</span>
                  )}
                  <span className="edge" style={{ background: `var(--${colourOfChange(figure)})` }} />
                </td>
              </tr>
            );
          })}
        </tbody>
      </table>
      {changed.length === 0 && (
        <p className="muted">
          {text === "" ? "Nothing differs" : "Nothing listed with that text differs"}
          {noise.length > 0 && " by more than sampling error"}.
        </p>
      )}
      {noise.length > 0 && !withNoise && (
        <p>
          <button className="small" onClick={() => setWithNoise(true)}>
            Show {plural(noise.length, "change")} within sampling error
          </button>
        </p>
      )}
      {isCut && <p className="muted">The table holds the {DIFF_ROWS} largest changes each way.</p>}
    </div>
  );
}
