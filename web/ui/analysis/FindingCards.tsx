import { useState } from "react";
import { plural } from "../format/units.ts";
import { formatFigure } from "./cells.ts";
import type { Finding } from "./document.ts";

const FIRST_FINDINGS = 5;

function Cost({ finding: { cost, cost_is_upper_bound, share } }: { finding: Finding }) {
  if (cost === null) return null;
  return (
    <p className="cost">
      <span>
        {cost_is_upper_bound && <span className="muted">at most </span>}
        <strong>{formatFigure(cost, "time")}</strong>
      </span>{" "}
      {share !== null && (
        <>
          <span className="muted">{formatFigure(share, "share")} of the trace</span>
          <span className="meter">
            <span style={{ scale: `${Math.min(Math.abs(share), 1)} 1` }} />
          </span>
        </>
      )}
    </p>
  );
}

/** Ranked findings. The first one's evidence starts open. */
export function FindingCards({ findings }: { findings: Finding[] }) {
  const [all, setAll] = useState(false);
  return (
    <div className="block">
      <ol className="findings" aria-label="Findings">
        {findings.slice(0, all ? undefined : FIRST_FINDINGS).map((finding, index) => (
          <li key={index} className="panel">
            <span className="place">{index + 1}</span>
            <div>
              <h3>{finding.title}</h3>
              <p>
                <b className="muted">Fix</b> {finding.fix}
              </p>
              {finding.evidence.length > 0 && (
                <details open={index === 0}>
                  <summary>Evidence ({finding.evidence.length})</summary>
                  <ul>
                    {finding.evidence.map((line, index) => (
                      <li key={index}>{line}</li>
                    ))}
                  </ul>
                </details>
              )}
            </div>
            <Cost finding={finding} />
          </li>
        ))}
      </ol>
      {findings.length > FIRST_FINDINGS && (
        <button className="small quiet" onClick={() => setAll(!all)}>
          {all ? `Show the first ${FIRST_FINDINGS}` : `Show all ${plural(findings.length, "finding")}`}
        </button>
      )}
    </div>
  );
}
