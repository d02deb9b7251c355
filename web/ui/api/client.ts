// Requests to the HTTP API, and their failures in words.

import { currentSession, refuse } from "./session.ts";
import type { Labels, Profile, Selection, Series } from "./types.ts";

/** What a flame graph draws without delay. The server folds the rest into `[other]`. */
const MAX_NODES = 50_000;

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

async function get(route: string, parameters: Record<string, string>, signal?: AbortSignal) {
  const { token } = currentSession();
  const response = await fetch(`/api/v1/${route}?${new URLSearchParams(parameters)}`, {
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

export async function getProfile(selection: Selection, signal: AbortSignal): Promise<Profile> {
  const response = await get("profile", { ...selection, max_nodes: String(MAX_NODES) }, signal);
  return (await response.json()) as Profile;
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
