import type { Change } from "../api/diff.ts";
import { formatChange, formatValue, isNoise, type Measure } from "./changes.ts";

/** A figure on both sides, on one line, with how far it can be trusted. */
export function ChangeFigures({ figure, measure }: { figure: Change; measure: Measure }) {
  const { baseline, current, change, margin } = figure;
  return (
    <p className="figures">
      <span>
        <span className="muted">Baseline</span> {formatValue(baseline, measure)}
      </span>{" "}
      <span>
        <span className="muted">Current</span> {formatValue(current, measure)}
      </span>{" "}
      <span>
        <span className="muted">Change</span> <b>{formatChange(figure, measure)}</b>
        {margin !== null && margin > 0 && ` ± ${formatValue(margin, measure)}`}
      </span>{" "}
      {change !== 0 && isNoise(figure) && <span className="warning">within sampling error</span>}
    </p>
  );
}
