// Small pieces that the list and the page share.

import type { Regression } from "../api/regressions.ts";
import { impact, STATES } from "./words.ts";

/** Plain text, in which a name between backticks is set as code. */
export function Prose({ text }: { text: string }) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part));
}

export function StateBadge({ regression: { state } }: { regression: Regression }) {
  return <span className={`state ${state}`}>{STATES[state]}</span>;
}

export function Impact({ regression }: { regression: Regression }) {
  return (
    <ul className="impact" aria-label="Cost">
      {impact(regression).map(([figure, meaning]) => (
        <li key={meaning}>
          <b>{figure}</b> <span className="muted">{meaning}</span>
        </li>
      ))}
    </ul>
  );
}
