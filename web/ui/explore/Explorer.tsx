// The explorer: picks profiles, and shows their rate over time and their merged flame graph.

import { useEffect } from "react";
import type { Selection } from "../api/types.ts";
import { amend, navigate, useAddress, type Step } from "../app/address.ts";
import { RateChart } from "../chart/RateChart.tsx";
import { LabelChips } from "../controls/LabelChips.tsx";
import { Notice } from "../controls/Notice.tsx";
import { SelectionBar } from "../controls/SelectionBar.tsx";
import { profileType } from "../format/profile-types.ts";
import { ProfileView } from "../profile/ProfileView.tsx";
import { Summary } from "../profile/Summary.tsx";
import { readView } from "../profile/view.ts";
import { EmptyNotice } from "./EmptyNotice.tsx";
import { ErrorNotice } from "./ErrorNotice.tsx";
import { ExportButtons } from "./ExportButtons.tsx";
import { readSelection } from "./selection.ts";
import { useSelectionData } from "./use-selection-data.ts";

export function Explorer() {
  const { searchParams } = useAddress();
  const selection = readSelection(searchParams);
  const { profile, series, labels, everything, error, stale, busy, waiting, refresh } =
    useSelectionData(selection);

  const change = (changes: Record<string, string>, step?: Step) =>
    navigate(`?${amend(searchParams, { ...selection, ...changes })}`, step);
  // A zoom carries over to another range or selector, but other types have other stacks.
  const select = (changes: Partial<Selection>) => change({ ...changes, ...(changes.type && { zoom: "" }) });

  useEffect(() => {
    document.title = `${profileType(selection.type).title} ${selection.query} · Warpwatch`;
  }, [selection.type, selection.query]);

  const content = () => {
    if (error) return <ErrorNotice error={error} onRetry={refresh} />;
    if (!profile) return <Notice title="Loading the profile…" />;
    if (profile.total === 0) {
      return <EmptyNotice {...{ selection, profile, labels, everything, waiting }} onChange={select} />;
    }
    return (
      <ProfileView profile={profile} view={readView(searchParams)} onView={change}>
        {/* The times that the server resolved, so that the file holds what the page shows. */}
        <ExportButtons selection={{ ...selection, from: profile.from, to: profile.to }} />
      </ProfileView>
    );
  };

  return (
    <main aria-busy={busy}>
      <h1 className="visually-hidden">Explore profiles</h1>
      <SelectionBar
        selection={selection}
        services={everything?.labels.service ?? []}
        typesWithData={labels?.types}
        onChange={select}
        onRefresh={refresh}
      />
      <div className={stale ? "results stale" : "results"}>
        {labels && Object.keys(labels.labels).length > 0 && (
          <LabelChips labels={labels.labels} query={selection.query} onQuery={(query) => select({ query })} />
        )}
        {series && (
          <RateChart series={series} onRange={select}>
            {profile && profile.total > 0 && <Summary profile={profile} />}
          </RateChart>
        )}
        {content()}
      </div>
    </main>
  );
}
