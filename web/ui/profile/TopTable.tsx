// Every frame with its sums over the whole profile. It is also the flame graph's text alternative.

import { useMemo, useState } from "react";
import type { Frame, Unit } from "../api/types.ts";
import { formatAmount, formatCount, formatShare, plural } from "../format/units.ts";
import { areFew } from "./evidence.ts";
import { FrameCell } from "./FrameCell.tsx";
import { parseOrder, sortAfterClick, sortTotals, type Column } from "./sort.ts";
import { totalsByFrame } from "./totals.ts";
import type { Node, Tree } from "./tree.ts";

const FIRST_ROWS = 100;

interface Props {
  tree: Tree;
  unit: Unit;
  sort: string;
  matches: Set<Frame> | undefined;
  selected: Frame;
  onSort: (sort: string) => void;
  onSelect: (node: Node) => void;
}

export function TopTable({ tree, unit, sort, matches, selected, onSort, onSelect }: Props) {
  const [limit, setLimit] = useState(FIRST_ROWS);
  const totals = useMemo(() => [...totalsByFrame(tree).values()], [tree]);
  const sorted = useMemo(() => sortTotals(totals, parseOrder(sort)), [totals, sort]);
  const rows = useMemo(() => sorted.filter(({ frame }) => matches?.has(frame) ?? true), [sorted, matches]);

  const order = parseOrder(sort);
  const heading = (column: Column, label: string, meaning: string) => {
    const ascending = (column === "name") !== order.reversed;
    const direction = ascending ? "ascending" : "descending";
    return (
      <th scope="col" className={column} aria-sort={column === order.column ? direction : undefined}>
        <button title={meaning} onClick={() => onSort(sortAfterClick(order, column))}>
          {label}
        </button>
      </th>
    );
  };
  const cell = (value: number) => (
    <td>
      <span className="share">{formatShare(value, tree.root.total)}</span>{" "}
      <span className="amount muted">{formatAmount(value, unit)}</span>
      <span className="bar" style={{ scale: `${value / tree.root.total} 1` }} />
    </td>
  );

  return (
    <div className="top">
      <table aria-label="Top frames">
        <thead>
          <tr>
            {heading("name", "Frame", "Sort by name")}
            {heading("self", "Self", "In the frame itself")}
            {heading("total", "Total", "In the frame and all that it calls")}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, limit).map(({ frame, self, total, observations, largest }) => (
            <tr
              key={largest.index}
              className={areFew(observations) ? "few" : undefined}
              aria-current={frame === selected || undefined}
              title={observations > 0 ? plural(observations, "observation") : undefined}
              onClick={() => onSelect(largest)}
            >
              <FrameCell frame={frame} />
              {cell(self)}
              {cell(total)}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length === 0 && <p className="muted">No frame’s name or file holds that text.</p>}
      {rows.length > limit && (
        <p>
          <button className="small" onClick={() => setLimit(limit * 4)}>
            Show more of {formatCount(rows.length)} frames
          </button>
        </p>
      )}
    </div>
  );
}
