// Two profiles compared: the differential flame graph, the table of changes and the selected frame.

import { useCallback, useMemo } from "react";
import type { Diff, DiffRow } from "../api/diff.ts";
import type { Step } from "../app/address.ts";
import { plural } from "../format/units.ts";
import { Details } from "../profile/Details.tsx";
import { FlameGraph } from "../profile/FlameGraph.tsx";
import "../profile/profile.css";
import { SearchBox } from "../profile/SearchBox.tsx";
import { findFrames } from "../profile/totals.ts";
import { bestNode, type Node } from "../profile/tree.ts";
import { useFocus } from "../profile/use-focus.ts";
import type { View } from "../profile/view.ts";
import { ChangeFigures } from "./ChangeFigures.tsx";
import { colourOfChange, COLOURS, type DiffTree } from "./changes.ts";
import { ChangeTable, isOfRow } from "./ChangeTable.tsx";

interface Props {
  diff: Diff;
  tree: DiffTree;
  /** Selected at first. */
  lead: Node | undefined;
  view: View;
  onView: (changes: Partial<View>, step: Step) => void;
}

export function DiffView({ diff, tree, lead, view, onView }: Props) {
  const matches = useMemo(() => findFrames(diff.frames, view.search), [diff, view.search]);
  const { zoom, zoomFound, selected, zoomTo, select } = useFocus(tree, view, onView, lead);
  const colourOf = useCallback((node: Node) => colourOfChange(tree.changeOf(node)), [tree]);
  const figures = (node: Node) => <ChangeFigures figure={tree.changeOf(node)} measure={diff} />;
  const selectRow = (row: DiffRow) => {
    const size = (node: Node) => Math.abs(tree.changeOf(node).change);
    const node = bestNode(tree, (frame) => isOfRow(frame, row), size);
    if (node) select(node);
  };

  return (
    <section className="profile diff panel" aria-label="Differential flame graph">
      <header>
        <SearchBox
          text={view.search}
          onChange={(search) => onView({ search }, view.search === "" ? "push" : "replace")}
        />
        <output aria-label="Search result">{matches && plural(matches.size, "frame")}</output>
        {view.zoom !== "" && (
          <button className="small" onClick={() => zoomTo(tree.root)}>
            Reset zoom
          </button>
        )}
        {!zoomFound && <span className="warning">The zoomed stack is not in this diff</span>}
        <ul className="legend" aria-label="Legend">
          <li className="ramp" title="Deeper colours mark a change by a factor of 1.25, and of 2">
            Shrank
            {COLOURS.map((colour) => (
              <span key={colour} style={{ background: `var(--${colour})` }} />
            ))}
            Grew
          </li>
          <li>Grey: no clear change</li>
          <li>Width: both sides together</li>
        </ul>
        {diff.whole?.margin === null && (
          <p className="folded warning">
            A side has no count of observations, so any of these changes may be sampling noise.
          </p>
        )}
      </header>
      <FlameGraph
        {...{ tree, zoom, selected, matches, figures, colourOf }}
        onZoom={zoomTo}
        onSelect={select}
      />
      <Details node={selected} onZoom={selected === zoom ? undefined : () => zoomTo(selected)}>
        {figures(selected)}
      </Details>
      <ChangeTable
        diff={diff}
        column={view.sort === "self" ? "self" : "total"}
        search={view.search}
        selected={selected.frame}
        onSelect={selectRow}
      />
    </section>
  );
}
