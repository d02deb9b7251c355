// A table that sorts and filters. A row opens to show its names and text in full.

import { Fragment, useMemo, useState } from "react";
import { CopyButton } from "../controls/CopyButton.tsx";
import { plural } from "../format/units.ts";
import { formatValue, type Value } from "./cells.ts";
import type { Table } from "./document.ts";
import {
  filterRows,
  orderAfterClick,
  readTable,
  sortRows,
  type Column,
  type Order,
  type Row,
} from "./rows.ts";
import "./table.css";

const FIRST_ROWS = 15;
/** Text up to this length is never cut. */
const SHORT_TEXT = 20;

/** A line of code reads `function (folders/file:line)`. */
const LOCATION = /^(.*) \((?:[^()]*\/)?([^()/]+:\d+)\)$/;

/** A line of code leads with its file and line, so that a narrow column cuts only the function. */
function Name({ name }: { name: string }) {
  const [, before, place] = LOCATION.exec(name) ?? [];
  if (place === undefined) return name;
  return (
    <>
      {place} <span className="muted">{before}</span>
    </>
  );
}

function DataCell({ cell, metered }: { cell: Value | undefined; metered: boolean }) {
  if (!cell) return <span className="muted">–</span>;
  if (typeof cell.value === "string") {
    return (
      <span className={cell.value.length > SHORT_TEXT ? "clipped" : "short"} title={cell.value}>
        {cell.kind === "code" ? <Name name={cell.value} /> : cell.value}
      </span>
    );
  }
  return (
    <>
      {formatValue(cell)}
      {metered && cell.kind === "share" && (
        <span className={cell.value < 0 ? "meter negative" : "meter"}>
          <span style={{ scale: `${Math.min(Math.abs(cell.value), 1)} 1` }} />
        </span>
      )}
    </>
  );
}

function OpenRow({ row, columns }: { row: Row; columns: Column[] }) {
  return (
    <tr className="opened">
      <td colSpan={columns.length}>
        <dl>
          {columns.map(({ index, heading }) => {
            const cell = row.values[index];
            if (typeof cell?.value !== "string" || cell.value === "") return null;
            return (
              <Fragment key={index}>
                <dt>{heading}</dt>
                <dd>
                  <span className={cell.kind}>{cell.value}</span>{" "}
                  {cell.kind === "code" && <CopyButton label="Copy" text={cell.value} />}
                </dd>
              </Fragment>
            );
          })}
        </dl>
      </td>
    </tr>
  );
}

export function DataTable({ table }: { table: Table }) {
  const [filter, setFilter] = useState("");
  const [order, setOrder] = useState<Order>();
  const [all, setAll] = useState(false);
  const [opened, setOpened] = useState<Row>();
  const { rows, columns } = useMemo(() => readTable(table), [table]);
  const found = useMemo(() => sortRows(filterRows(rows, filter), order), [rows, filter, order]);
  const hasText = columns.some(({ numeric }) => !numeric);
  const firstShare = columns.find(({ kind }) => kind === "share");
  const classOf = ({ kind, numeric }: Column) => (numeric ? "numeric" : kind);
  const direction = order?.descending ? "descending" : "ascending";

  return (
    <div className="block panel data-table">
      <header>
        <h3>{table.name}</h3>
        <span className="muted">
          {found.length < rows.length && `${found.length} of `}
          {plural(rows.length, "row")}
        </span>
        {hasText && (rows.length > 5 || filter !== "") && (
          <input
            type="search"
            aria-label={`Filter ${table.name}`}
            placeholder="Filter"
            spellCheck={false}
            value={filter}
            onChange={(event) => setFilter(event.target.value)}
          />
        )}
      </header>
      {rows.length > 0 && (
        <div className={all ? "scroller tall" : "scroller"}>
          <table aria-label={table.name}>
            <thead>
              <tr>
                {columns.map((column) => (
                  <th
                    key={column.index}
                    scope="col"
                    className={classOf(column)}
                    aria-sort={order?.column === column.index ? direction : undefined}
                  >
                    <button onClick={() => setOrder(orderAfterClick(order, column))}>{column.heading}</button>
                  </th>
                ))}
              </tr>
            </thead>
            <tbody>
              {found.slice(0, all ? undefined : FIRST_ROWS).map((row) => {
                const toggle = () => setOpened(row === opened ? undefined : row);
                return (
                  <Fragment key={row.index}>
                    <tr
                      aria-current={row === opened || undefined}
                      {...(hasText && {
                        tabIndex: 0,
                        onClick: toggle,
                        onKeyDown: ({ key }) => key === "Enter" && toggle(),
                      })}
                    >
                      {columns.map((column) => (
                        <td key={column.index} className={classOf(column)}>
                          <DataCell cell={row.values[column.index]} metered={column === firstShare} />
                        </td>
                      ))}
                    </tr>
                    {row === opened && <OpenRow row={row} columns={columns} />}
                  </Fragment>
                );
              })}
            </tbody>
          </table>
        </div>
      )}
      {found.length === 0 && rows.length > 0 && <footer className="muted">No row holds that text.</footer>}
      {found.length > FIRST_ROWS && (
        <footer>
          <button className="small quiet" onClick={() => setAll(!all)}>
            {all ? `Show the first ${FIRST_ROWS}` : `Show all ${plural(found.length, "row")}`}
          </button>
        </footer>
      )}
    </div>
  );
}
