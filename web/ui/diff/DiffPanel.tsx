// A comparison with its two sides and its options, or the reason why there is none.

import { useMemo, type ReactNode } from "react";
import type { Comparison, Diff, DiffSide } from "../api/diff.ts";
import type { Step } from "../app/address.ts";
import { Notice } from "../controls/Notice.tsx";
import "../controls/selection.css";
import { ErrorNotice } from "../explore/ErrorNotice.tsx";
import { isFunctionOf } from "../format/names.ts";
import { profileType } from "../format/profile-types.ts";
import { describeRange } from "../format/time.ts";
import { formatAmount, plural } from "../format/units.ts";
import { bestNode, type Node } from "../profile/tree.ts";
import type { View } from "../profile/view.ts";
import { isNoise, type DiffTree } from "./changes.ts";
import "./diff.css";
import { DiffView } from "./DiffView.tsx";
import type { useDiff } from "./use-diff.ts";

interface Props {
  comparison: Comparison;
  loaded: ReturnType<typeof useDiff>;
  /** The folded form of the frame to select at first. By default, it is the one that grew most. */
  lead?: string;
  view: View;
  onChange: (changes: Record<string, string>, step?: Step) => void;
  /** Added to the options. */
  children?: ReactNode;
}

/** Where a function, given in its folded form, grew most. */
export function whereItGrew(tree: DiffTree, folded: string): Node | undefined {
  return bestNode(
    tree,
    (frame) => isFunctionOf(frame, folded),
    (node) => tree.changeOf(node).change,
  );
}

function SideLine({ name, side, diff }: { name: string; side: DiffSide; diff: Diff }) {
  const { query, from, to, total, observations } = side;
  const address = new URLSearchParams({ type: diff.type, query, from, to });
  return (
    <p>
      <a href={`/explore?${address}`} title="Open this side in the explorer">
        {name}
      </a>{" "}
      <code>{query}</code> <span>{describeRange(side)}</span>{" "}
      {total === null ? (
        <span className="warning">no data</span>
      ) : (
        <span className="muted" title={observations > 0 ? plural(observations, "observation") : undefined}>
          {observations > 0 && "≈ "}
          {formatAmount(total, diff.unit)} {profileType(diff.type).amountOf}
        </span>
      )}
    </p>
  );
}

function NoComparison({ diff, note, onChange }: { diff: Diff; note: string; onChange: Props["onChange"] }) {
  const hasData = diff.baseline.total !== null && diff.current.total !== null;
  const [normalize, offer] =
    diff.normalize === "total" ? ["second", "Compare per second"] : ["total", "Compare shares"];
  return (
    <Notice title="These sides cannot be compared">
      <p>
        {note.charAt(0).toUpperCase()}
        {note.slice(1)}.
      </p>
      {hasData && <button onClick={() => onChange({ normalize })}>{offer}</button>}
    </Notice>
  );
}

export function DiffPanel({ comparison, loaded, lead, view, onChange, children }: Props) {
  const { diff, tree, error, stale, refresh } = loaded;
  const first = lead ?? diff?.grew.find((row) => !isNoise(row.total))?.frame;
  const leadNode = useMemo(() => (tree && first ? whereItGrew(tree, first) : undefined), [tree, first]);

  const option = (label: string, name: string, value: string, choices: Record<string, string>) => (
    <label className="field">
      <span>{label}</span>
      <select
        aria-label={label}
        value={value in choices ? value : Object.keys(choices)[0]}
        onChange={({ target }) => onChange({ [name]: target.value, ...(name === "by" && { zoom: "" }) })}
      >
        {Object.entries(choices).map(([choice, text]) => (
          <option key={choice} value={choice}>
            {text}
          </option>
        ))}
      </select>
    </label>
  );
  const content = () => {
    if (error) return <ErrorNotice error={error} onRetry={refresh} />;
    if (!diff || !tree) return <Notice title="Comparing the profiles…" />;
    if (diff.note !== null) return <NoComparison diff={diff} note={diff.note} onChange={onChange} />;
    if (tree.root.total === 0) {
      return (
        <Notice title={`${profileType(diff.type).title}: nothing was seen`}>
          <p>The processes on both sides were watched, and did none of this.</p>
        </Notice>
      );
    }
    return <DiffView {...{ diff, tree, view }} lead={leadNode} onView={onChange} />;
  };

  return (
    <div className={stale ? "results stale" : "results"}>
      <div className="diff-bar">
        <div className="sides" role="group" aria-label="Sides">
          {diff && !error && (
            <>
              <SideLine name="Baseline" side={diff.baseline} diff={diff} />
              <SideLine name="Current" side={diff.current} diff={diff} />
            </>
          )}
        </div>
        <div className="actions">
          {option("Compare", "normalize", comparison.normalize, {
            total: "Shares",
            second: "Per second",
            none: "Raw sums",
          })}
          {option("Match", "by", comparison.by, { function: "Functions", line: "Lines" })}
          {option("Table", "sort", view.sort, { total: "Total", self: "Self" })}
          {children}
        </div>
      </div>
      {content()}
    </div>
  );
}
