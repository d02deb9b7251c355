// The browser's address as React state. Every view lives there, so that links and Back work.

import { useSyncExternalStore } from "react";

/** Whether a change is a step that Back undoes, or amends the current one. */
export type Step = "push" | "replace";

const listeners = new Set<() => void>();

function subscribe(listener: () => void): () => void {
  listeners.add(listener);
  addEventListener("popstate", listener);
  return () => {
    listeners.delete(listener);
    removeEventListener("popstate", listener);
  };
}

export function useAddress(): URL {
  return new URL(useSyncExternalStore(subscribe, () => location.href));
}

export function navigate(to: string | URL, step: Step = "push"): void {
  const url = new URL(to, location.href);
  if (url.href === location.href) return;
  if (step === "push") history.pushState(null, "", url);
  else history.replaceState(null, "", url);
  for (const listener of listeners) listener();
}

/** The parameters with these changes made. An empty value removes its parameter. */
export function amend(parameters: URLSearchParams, changes: Record<string, string>): URLSearchParams {
  const amended = new URLSearchParams(parameters);
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") amended.delete(name);
    else amended.set(name, value);
  }
  return amended;
}
