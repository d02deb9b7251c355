// Loads all that the explorer shows of a selection, and asks again while data is still to come.

import { useQuery, useQueryClient } from "@tanstack/react-query";
import { useEffect } from "react";
import { getLabels, getProfile, getSeries } from "../api/client.ts";
import type { Selection } from "../api/types.ts";
import { isRelative } from "../format/time.ts";

const POLL_MS = 3000;

export function useSelectionData(selection: Selection) {
  const client = useQueryClient();
  const range = { from: selection.from, to: selection.to };
  const profile = useQuery({
    queryKey: ["profile", selection],
    queryFn: ({ signal }) => getProfile(selection, signal),
  });
  const series = useQuery({
    queryKey: ["series", selection],
    queryFn: ({ signal }) => getSeries(selection, signal),
  });
  const labels = useQuery({
    queryKey: ["labels", selection],
    queryFn: ({ signal }) => getLabels(selection, signal),
  });
  const everything = useQuery({
    queryKey: ["labels", range],
    queryFn: ({ signal }) => getLabels(range, signal),
  });
  const all = [profile, series, labels, everything];

  // The first batch can land between two of the requests, so each has to have seen it.
  const empty =
    profile.data?.total === 0 ||
    series.data?.series.length === 0 ||
    labels.data?.types.length === 0 ||
    everything.data?.types.length === 0;
  const waiting = empty && isRelative(selection.to);
  useEffect(() => {
    if (!waiting) return;
    const timer = setInterval(() => {
      if (!document.hidden) void client.refetchQueries({ type: "active" }, { cancelRefetch: false });
    }, POLL_MS);
    return () => clearInterval(timer);
  }, [client, waiting]);

  return {
    profile: profile.data,
    series: series.data,
    /** The labels of the selection. */
    labels: labels.data,
    /** The labels of all that the range holds. */
    everything: everything.data,
    error: all.find((query) => query.error)?.error,
    /** Whether the data is still that of the selection before. */
    stale: profile.isPlaceholderData,
    busy: all.some((query) => query.isFetching && (!waiting || !query.isFetched)),
    waiting,
    refresh: () => void client.refetchQueries({ type: "active" }),
  };
}
