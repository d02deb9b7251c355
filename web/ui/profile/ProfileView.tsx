// One profile: its flame graph, its table and the selected frame. It makes no requests, so the
// explorer and the single-file report share it.

import { useMemo, type ReactNode } from "react";
import type { Profile } from "../api/types.ts";
import type { Step } from "../app/address.ts";
import { formatShare, plural } from "../format/units.ts";
import { Details } from "./Details.tsx";
import { Figures } from "./Figures.tsx";
import { FlameGraph } from "./FlameGraph.tsx";
import { KINDS } from "./kinds.ts";
import "./profile.css";
import { SearchBox } from "./SearchBox.tsx";
import { TopTable } from "./TopTable.tsx";
import { findFrames, totalUnder } from "./totals.ts";
import { buildTree, type Node, type Outline } from "./tree.ts";
import { useFocus } from "./use-focus.ts";
import type { View } from "./view.ts";

interface Props {
  profile: Outline & Pick<Profile, "unit">;
  view: View;
  onView: (changes: Partial<View>, step: Step) => void;
  /** Added to the toolbar. */
  children?: ReactNode;
}

export function ProfileView({ profile, view, onView, children }: Props) {
  const { frames, total, unit } = profile;
  const tree = useMemo(() => buildTree(profile), [profile]);
  const kinds = useMemo(() => new Set(frames.map(({ kind }) => kind)), [frames]);
  const matches = useMemo(() => findFrames(frames, view.search), [frames, view.search]);
  const matched = useMemo(() => matches && totalUnder(tree, matches), [tree, matches]);
  const folded = useMemo(
    () => totalUnder(tree, new Set(frames.filter(({ text }) => text === "[other]"))),
    [tree, frames],
  );

  const { zoom, zoomFound, selected, zoomTo, select } = useFocus(tree, view, onView);
  const figures = (node: Node) => <Figures amounts={node} total={total} unit={unit} />;

  return (
    <section className="profile panel" aria-label="Profile">
      <header>
        <SearchBox
          text={view.search}
          // Starting a search is one step back; each further letter is not.
          onChange={(search) => onView({ search }, view.search === "" ? "push" : "replace")}
        />
        <output aria-label="Search result">
          {matches && (
            <>
              <b>{formatShare(matched ?? 0, total)}</b> in {plural(matches.size, "frame")}
            </>
          )}
        </output>
        {view.zoom !== "" && (
          <button className="small" onClick={() => zoomTo(tree.root)}>
            Reset zoom
          </button>
        )}
        {!zoomFound && <span className="warning">The zoomed stack is not in this profile</span>}
        <ul className="legend" aria-label="Legend">
          {[...KINDS]
            .filter(([kind]) => kinds.has(kind))
            .map(([kind, label]) => (
              <li key={kind}>
                <span className={`swatch ${kind}`} /> {label}
              </li>
            ))}
        </ul>
        {children}
        {folded > 0 && (
          <p className="folded warning">
            The smallest stacks, {formatShare(folded, total)} in all, are merged into [other], where the table
            and the search cannot see them.
          </p>
        )}
      </header>
      <FlameGraph {...{ tree, zoom, selected, matches, figures }} onZoom={zoomTo} onSelect={select} />
      <Details node={selected} onZoom={selected === zoom ? undefined : () => zoomTo(selected)}>
        {figures(selected)}
      </Details>
      <TopTable
        {...{ tree, unit, matches }}
        sort={view.sort}
        selected={selected.frame}
        onSort={(sort) => onView({ sort }, "replace")}
        onSelect={select}
      />
    </section>
  );
}
