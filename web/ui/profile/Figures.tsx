import type { Unit } from "../api/types.ts";
import { formatAmount, formatShare, plural } from "../format/units.ts";
import { areFew, describeInterval } from "./evidence.ts";
import type { Node } from "./tree.ts";

/** A node's amounts on one line, with the evidence behind them. */
export function Figures({ amounts, total, unit }: { amounts: Node; total: number; unit: Unit }) {
  const figure = (label: string, value: number) => (
    <span>
      <span className="muted">{label}</span> <b>{formatShare(value, total)}</b>{" "}
      {value > 0 && formatAmount(value, unit)}
    </span>
  );
  const count = plural(amounts.observations, "observation");
  const interval = describeInterval(amounts, unit);
  return (
    <p className="figures">
      {figure("This stack", amounts.total)} {interval && <span className="muted">{interval}</span>}{" "}
      {figure("Self", amounts.self)}{" "}
      {areFew(amounts.observations) ? (
        <span className="warning">only {count}</span>
      ) : (
        amounts.observations > 0 && <span className="muted">{count}</span>
      )}
    </p>
  );
}
