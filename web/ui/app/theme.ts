// Canvases cannot use CSS variables, so they read the theme's colours here and redraw on a change.

import { useSyncExternalStore } from "react";

/** Gives the value of a variable of `base.css`, by its name without the dashes. */
export type Theme = (name: string) => string;

const themes = new Map<string, Theme>();

function queries(): MediaQueryList[] {
  return [matchMedia("(prefers-color-scheme: dark)"), matchMedia(`(resolution: ${devicePixelRatio}dppx)`)];
}

function subscribe(listener: () => void): () => void {
  const watched = queries();
  for (const query of watched) query.addEventListener("change", listener);
  return () => {
    for (const query of watched) query.removeEventListener("change", listener);
  };
}

/** One object for each colour scheme and pixel density, since a change of either needs a redraw. */
function currentTheme(): Theme {
  const key = queries()
    .map((query) => `${query.media}${query.matches}`)
    .join();
  let theme = themes.get(key);
  if (!theme) {
    const style = getComputedStyle(document.documentElement);
    theme = (name) => style.getPropertyValue(`--${name}`);
    themes.set(key, theme);
  }
  return theme;
}

export function useTheme(): Theme {
  return useSyncExternalStore(subscribe, currentTheme);
}
