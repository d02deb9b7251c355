// One regression: the page that an alert links to.

import { skipToken, useQuery } from "@tanstack/react-query";
import { useEffect, useMemo, useRef } from "react";
import { ApiError, getExplanation, getProfile, getRegression } from "../api/client.ts";
import { sidesOf } from "../api/diff.ts";
import type { Regression } from "../api/regressions.ts";
import { amend, navigate, useAddress, type Step } from "../app/address.ts";
import { Notice } from "../controls/Notice.tsx";
import { DiffPanel, whereItGrew } from "../diff/DiffPanel.tsx";
import { useDiff, usualNormalize } from "../diff/use-diff.ts";
import { ErrorNotice } from "../explore/ErrorNotice.tsx";
import { isFunctionOf, withoutLine } from "../format/names.ts";
import { profileType } from "../format/profile-types.ts";
import { describeRange } from "../format/time.ts";
import { ProfileView } from "../profile/ProfileView.tsx";
import { bestNode, buildTree, keyOf } from "../profile/tree.ts";
import { readView } from "../profile/view.ts";
import { Captures } from "./Captures.tsx";
import { Causes, Evidence } from "./Findings.tsx";
import { Headline } from "./Headline.tsx";
import { ModelCard } from "./ModelCard.tsx";
import "./regressions.css";
import { Timeline } from "./Timeline.tsx";
import { describeKind } from "./words.ts";

const STATE_POLL_MS = 30_000;
const MODEL_POLL_MS = 3000;

function Explained({ id }: { id: string }) {
  const { data, error } = useQuery({
    queryKey: ["explanation", id],
    queryFn: ({ signal }) => getExplanation(id, signal),
    refetchInterval: ({ state }) => state.data?.state === "pending" && MODEL_POLL_MS,
  });
  if (data) return data.state !== "off" && <ModelCard status={data} />;
  return error && <ModelCard status={{ state: "failed", error: error.message, explanation: null }} />;
}

function Investigation({ regression }: { regression: Regression }) {
  const { id, type, kind, causes, before, after } = regression;
  const { searchParams } = useAddress();
  const view = readView(searchParams);
  const change = (changes: Record<string, string>, step?: Step) =>
    navigate(`?${amend(searchParams, changes)}`, step);

  // A stalled job has nothing left to take shares of.
  const normalize = searchParams.get("normalize") ?? (kind === "stall" ? "second" : usualNormalize(type));
  const by = searchParams.get("by") ?? "";
  const comparison = before ? { type, ...sidesOf(before, after), normalize, by } : undefined;
  const compared = useDiff(comparison, view.sort);
  const selection = { type, ...after };
  const alone = useQuery({
    queryKey: ["profile", selection],
    queryFn: before ? skipToken : ({ signal }) => getProfile(selection, signal),
  });
  const aloneTree = useMemo(() => alone.data && buildTree(alone.data), [alone.data]);

  const places = useMemo(() => {
    const find = (folded: string) => {
      if (compared.tree) return whereItGrew(compared.tree, folded);
      return (
        aloneTree &&
        bestNode(
          aloneTree,
          (frame) => isFunctionOf(frame, folded),
          (node) => node.total,
        )
      );
    };
    return new Map(causes.map(({ frame }) => [frame, find(frame)]));
  }, [causes, compared.tree, aloneTree]);
  const graph = useRef<HTMLDivElement>(null);
  const show = (frame: string, how: "zoom" | "search") => {
    const node = places.get(frame);
    if (!node) return;
    change(
      how === "zoom" ? { zoom: keyOf(node), search: "" } : { zoom: "", search: withoutLine(node.frame.text) },
    );
    graph.current?.scrollIntoView({ block: "nearest" });
  };

  const plainGraph = () => {
    if (alone.error) return <ErrorNotice error={alone.error} onRetry={() => void alone.refetch()} />;
    if (!alone.data) return <Notice title="Loading the profile…" />;
    const { title } = profileType(type);
    if (alone.data.total === 0) {
      return (
        <Notice title={`${title}: ${alone.data.coverage ? "nothing was seen" : "no data"} in this range`} />
      );
    }
    return <ProfileView profile={alone.data} view={view} onView={change} />;
  };

  return (
    <main className="regression" aria-busy={compared.busy || alone.isFetching}>
      <Headline regression={regression} />
      <Captures captures={regression.captures ?? []} />
      <div className="cards">
        <Causes
          causes={causes}
          isDrawn={(frame) => places.get(frame) !== undefined}
          onZoom={(frame) => show(frame, "zoom")}
          onSearch={(frame) => show(frame, "search")}
        />
        <Evidence regression={regression} />
        <Explained id={id} />
      </div>
      <Timeline
        regression={regression}
        type={searchParams.get("chart") ?? type}
        onType={(chart) => change({ chart })}
      />
      <div className="graph" ref={graph}>
        {comparison ? (
          <DiffPanel {...{ comparison, view }} loaded={compared} lead={causes[0]?.frame} onChange={change}>
            <a href={`/compare?${amend(new URLSearchParams(), comparison)}`}>Change sides</a>
          </DiffPanel>
        ) : (
          <div className="results">
            <p className="muted">
              There is no baseline, so this is the slow side alone: {profileType(type).title},{" "}
              <code>{after.query}</code>, {describeRange(after)}.{" "}
              <a href={`/explore?${new URLSearchParams(selection)}`}>Open in the explorer</a>
            </p>
            {plainGraph()}
          </div>
        )}
      </div>
    </main>
  );
}

export function RegressionPage({ id }: { id: string }) {
  const { data, error, isPending, refetch } = useQuery({
    queryKey: ["regression", id],
    queryFn: ({ signal }) => getRegression(id, signal),
    refetchInterval: ({ state }) => state.data !== undefined && STATE_POLL_MS,
    // A poll that brings no news then redraws nothing.
    structuralSharing: true,
  });
  const title = data ? `${data.service}: ${describeKind(data)}` : "Regression";
  useEffect(() => {
    document.title = `${title} · Warpwatch`;
  }, [title]);

  if (data) return <Investigation regression={data} />;
  const content = () => {
    if (!error) return <Notice title="Loading the regression…" />;
    if (!(error instanceof ApiError) || (error.status !== 404 && error.status !== 400)) {
      return <ErrorNotice error={error} onRetry={() => void refetch()} />;
    }
    return (
      <Notice title="There is no such regression">
        <p>Check that the link is whole, and that it is to the server that sent the alert.</p>
        <a href="/regressions?state=all">List the regressions</a>
      </Notice>
    );
  };
  return <main aria-busy={isPending}>{content()}</main>;
}
