// Holds the token. It is kept in local storage, so that a link opened in a new tab needs no sign-in.

import { useSyncExternalStore } from "react";

export interface Session {
  token: string | null;
  /** Whether the server refused the last token. */
  refused: boolean;
}

const STORAGE_KEY = "warpwatch.token";

const listeners = new Set<() => void>();
let session: Session = { token: storedToken(), refused: false };

function storedToken(): string | null {
  try {
    return localStorage.getItem(STORAGE_KEY);
  } catch {
    return null;
  }
}

function replace(next: Session): void {
  session = next;
  try {
    if (next.token === null) localStorage.removeItem(STORAGE_KEY);
    else localStorage.setItem(STORAGE_KEY, next.token);
  } catch {
    // Where the browser blocks storage, the token lasts as long as the page.
  }
  for (const listener of listeners) listener();
}

export function signIn(text: string): void {
  const token = text.trim();
  // `fetch` throws on other characters in a header, which would read as a network failure.
  replace(/^[ -~]+$/.test(token) ? { token, refused: false } : { token: null, refused: true });
}

export function signOut(): void {
  replace({ token: null, refused: false });
}

/** Drops a token that the server refused, unless another has taken its place meanwhile. */
export function refuse(token: string | null): void {
  if (token === session.token) replace({ token: null, refused: true });
}

export function currentSession(): Session {
  return session;
}

export function onSessionChange(listener: () => void): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export function useSession(): Session {
  return useSyncExternalStore(onSessionChange, currentSession);
}
