// Which data shows a regression in its surroundings.

import type { Side } from "../api/diff.ts";
import type { Regression } from "../api/regressions.ts";
import { withLabel } from "../controls/selector.ts";
import { rangeOfBatches } from "../chart/buckets.ts";

/** The least that is shown before the start. */
const LEAD_MS = 60_000;

/** Both sides and the start, and then as long again, so that a recovery shows. */
export function surroundings(
  { service, started_at, before, after }: Pick<Regression, "service" | "started_at" | "before" | "after">,
  now: number,
): Side {
  const [start, end] = [Date.parse(started_at), Date.parse(after.to)];
  const from = Math.min(start - Math.max(end - start, LEAD_MS), Date.parse((before ?? after).from));
  const to = Math.max(end, Math.min(now, end + (end - from)));
  // Where a label tells the sides apart, either selector alone would hide the other side.
  const query = before && before.query !== after.query ? withLabel("{}", "service", service) : after.query;
  return { query, ...rangeOfBatches(Math.max(from, 0), to) };
}
