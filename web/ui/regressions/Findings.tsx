// What the detector found: the causes, what tells the sides apart, and what was measured.

import type { Cause, Regression } from "../api/regressions.ts";
import { Prose } from "./parts.tsx";
import { formatPercent } from "./words.ts";

interface CausesProps {
  causes: Cause[];
  /** Whether the graph has the frame. */
  isDrawn: (frame: string) => boolean;
  onZoom: (frame: string) => void;
  onSearch: (frame: string) => void;
}

export function Causes({ causes, isDrawn, onZoom, onSearch }: CausesProps) {
  if (causes.length === 0) return null;
  return (
    <section className="card panel" aria-label="Causes">
      <h2>Causes, likeliest first</h2>
      <ol className="causes">
        {causes.map(({ frame, before, after, explains }, index) => (
          <li key={index}>
            <button className="cause" title={frame} disabled={!isDrawn(frame)} onClick={() => onZoom(frame)}>
              <span>{frame}</span>
            </button>
            <p>
              <span className="explains">
                <span style={{ width: `${100 * explains}%` }} />
              </span>
              <span>
                Explains <b>{formatPercent(explains)}</b>
              </span>{" "}
              <span className="muted" title="Its cost for the same work, as a share of the whole cost before">
                {before !== null && `${formatPercent(before)} → `}
                {formatPercent(after)} of the cost
              </span>{" "}
              <button className="small quiet" disabled={!isDrawn(frame)} onClick={() => onSearch(frame)}>
                Find all
              </button>
            </p>
          </li>
        ))}
      </ol>
    </section>
  );
}

export function Evidence({ regression: { separators, evidence } }: { regression: Regression }) {
  if (separators.length === 0 && evidence.length === 0) return null;
  return (
    <section className="card panel" aria-label="Evidence">
      {separators.length > 0 && (
        <>
          <h2>What differs on the slow side</h2>
          <ul className="separators">
            {separators.map(({ name, before, after }, index) => (
              <li key={index}>
                {name}: {before !== null && `${before} → `}
                <b>{after}</b>
              </li>
            ))}
          </ul>
        </>
      )}
      {evidence.length > 0 && (
        <>
          <h2>What was measured</h2>
          <ul className="sentences">
            {evidence.map((sentence, index) => (
              <li key={index}>
                <Prose text={sentence} />
              </li>
            ))}
          </ul>
        </>
      )}
    </section>
  );
}
