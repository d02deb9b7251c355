// Loads a comparison, and finds frames in it.

import { skipToken, useQuery } from "@tanstack/react-query";
import { useMemo } from "react";
import { getDiff } from "../api/client.ts";
import type { Comparison } from "../api/diff.ts";
import { buildDiffTree } from "./changes.ts";

/** A wait can grow as a whole, which shares would hide. */
export function usualNormalize(type: string): string {
  return type === "off_cpu" || type === "gpu_wait" ? "second" : "total";
}

/** `sort` is the address's parameter. */
export function useDiff(comparison: Comparison | undefined, sort: string) {
  const column = sort === "self" ? "self" : "total";
  const query = useQuery({
    queryKey: ["diff", comparison, column],
    queryFn: comparison ? ({ signal }) => getDiff(comparison, column, signal) : skipToken,
  });
  const diff = query.data;
  return {
    diff,
    tree: useMemo(() => diff && buildDiffTree(diff), [diff]),
    error: query.error,
    busy: query.isFetching,
    /** Whether the data is still that of the comparison before. */
    stale: query.isPlaceholderData,
    refresh: () => void query.refetch(),
  };
}
