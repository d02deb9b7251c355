// What a language model says, set apart from what was measured.

import type { ExplanationStatus, Explanation } from "../api/regressions.ts";
import { plural } from "../format/units.ts";
import { Prose } from "./parts.tsx";
import "./regressions.css";

function Words({
  explanation: { model, summary, cause, fix, severity, dropped },
}: {
  explanation: Explanation;
}) {
  const part = (label: string, text: string | null) =>
    text !== null && (
      <p>
        <b>{label}:</b> <Prose text={text} />
      </p>
    );
  return (
    <>
      {part("Summary", summary)}
      {part("Cause", cause)}
      {part("Suggested fix", fix)}
      {(summary ?? cause ?? fix) === null && <p>The evidence bore out none of its claims.</p>}
      <p className="muted">
        By {model}, which rates the severity {severity}. Names and figures were checked, but not the
        reasoning.
      </p>
      {dropped.length > 0 && (
        <details>
          <summary className="warning">
            {plural(dropped.length, "claim")} dropped for lack of evidence
          </summary>
          <ul className="sentences">
            {dropped.map(({ claim, reason }, index) => (
              <li key={index}>
                <del>{claim}</del> <span className="muted">{reason}</span>
              </li>
            ))}
          </ul>
        </details>
      )}
    </>
  );
}

export function ModelCard({ status: { state, error, explanation } }: { status: ExplanationStatus }) {
  return (
    <section className="card model panel" aria-label="Language model’s explanation" aria-live="polite">
      <h2>{explanation ? "Written by a language model" : "Language model"}</h2>
      {explanation && <Words explanation={explanation} />}
      {state === "pending" && <p className="muted">Waiting for the model…</p>}
      {state !== "done" && error !== null && (
        <p className="warning">
          {state === "pending" ? "The last attempt failed" : "There is no explanation"}: {error}
        </p>
      )}
    </section>
  );
}
