import type { Selection } from "../api/types.ts";

/** The API's own defaults. */
export const DEFAULT_SELECTION: Selection = { type: "cpu", query: "{}", from: "now-1h", to: "now" };

export function readSelection(parameters: URLSearchParams): Selection {
  const read = (name: keyof Selection) => {
    const value = parameters.get(name) ?? "";
    return value === "" ? DEFAULT_SELECTION[name] : value;
  };
  return { type: read("type"), query: read("query"), from: read("from"), to: read("to") };
}
