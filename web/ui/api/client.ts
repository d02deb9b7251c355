// Requests to the HTTP API, and their failures in words.

import { currentSession, refuse } from "./session.ts";
import { sidesOf, type Comparison, type Diff } from "./diff.ts";
import type { Action, Explanation, ExplanationStatus, Regression } from "./regressions.ts";
import type { Labels, Profile, Selection, Series } from "./types.ts";

/** What a flame graph draws without delay. The server folds the rest into `[other]`. */
const MAX_NODES = 50_000;
/** The rows of what grew in a diff, and of what shrank. */
export const DIFF_ROWS = 300;

export class ApiError extends Error {
  constructor(
    readonly title: string,
    detail: string,
    /** The HTTP status, or null if no reply came. */
    readonly status: number | null,
  ) {
    super(detail);
  }
}

async function problem(response: Response): Promise<ApiError> {
  // A proxy in front of the server answers in its own format.
  const body = (await response.json().catch(() => null)) as { title?: unknown; detail?: unknown } | null;
  return new ApiError(
    typeof body?.title === "string" ? body.title : "The request failed",
    typeof body?.detail === "string" ? body.detail : `The reply had HTTP status ${response.status}.`,
    response.status,
  );
}

async function send(method: string, route: string, parameters: Record<string, string>, signal?: AbortSignal) {
  const { token } = currentSession();
  const response = await fetch(`/api/v1/${route}?${new URLSearchParams(parameters)}`, {
    method,
    headers: { Authorization: `Bearer ${token ?? ""}` },
    signal,
  }).catch((cause: unknown) => {
    if (signal?.aborted) throw cause;
    throw new ApiError("Cannot reach the server", `Check that Warpwatch runs at ${location.host}.`, null);
  });
  if (response.status === 401) refuse(token);
  if (!response.ok) throw await problem(response);
  return response;
}

function get(route: string, parameters: Record<string, string>, signal?: AbortSignal): Promise<Response> {
  return send("GET", route, parameters, signal);
}

export async function getProfile(selection: Selection, signal: AbortSignal): Promise<Profile> {
  const response = await get("profile", { ...selection, max_nodes: String(MAX_NODES) }, signal);
  return (await response.json()) as Profile;
}

export async function getTraceReport(id: string): Promise<Blob> {
  return (await get(`traces/${encodeURIComponent(id)}`, { format: "html" })).blob();
}

export async function getSeries(selection: Selection, signal: AbortSignal): Promise<Series> {
  const response = await get("series", { ...selection }, signal);
  return (await response.json()) as Series;
}

export async function getLabels(selection: Partial<Selection>, signal: AbortSignal): Promise<Labels> {
  const response = await get("labels", { ...selection }, signal);
  return (await response.json()) as Labels;
}

export async function getExport(selection: Selection, format: "folded" | "pprof"): Promise<Blob> {
  const response = await get("profile", { ...selection, format });
  return response.blob();
}

export async function getDiff(comparison: Comparison, sort: string, signal: AbortSignal): Promise<Diff> {
  const limits = { max_nodes: String(MAX_NODES), limit: String(DIFF_ROWS) };
  const response = await get("diff", { ...comparison, ...limits, sort }, signal);
  return (await response.json()) as Diff;
}

export async function getRegressions(signal: AbortSignal): Promise<Regression[]> {
  const response = await get("regressions", {}, signal);
  return ((await response.json()) as { regressions: Regression[] }).regressions;
}

export async function getRegression(id: string, signal: AbortSignal): Promise<Regression> {
  const response = await get(`regressions/${encodeURIComponent(id)}`, {}, signal);
  return (await response.json()) as Regression;
}

export async function actOnRegression(id: string, action: Action): Promise<Regression> {
  const response = await send("POST", `regressions/${encodeURIComponent(id)}/${action}`, {});
  return (await response.json()) as Regression;
}

export async function getExplanation(id: string, signal: AbortSignal): Promise<ExplanationStatus> {
  const response = await get(`regressions/${encodeURIComponent(id)}/explanation`, {}, signal);
  return (await response.json()) as ExplanationStatus;
}

/** Asks about the very sides that a diff shows, with the times that the server resolved. */
export async function explainDiff({ type, normalize, by, baseline, current }: Diff): Promise<Explanation> {
  const response = await send("POST", "explain", { type, normalize, by, ...sidesOf(baseline, current) });
  return (await response.json()) as Explanation;
}
