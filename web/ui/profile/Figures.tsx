import type { Unit } from "../api/types.ts";
import { formatAmount, formatShare, plural } from "../format/units.ts";
import type { Amounts } from "./tree.ts";

/** Below this many observations, sampling alone can put a figure out by more than half. */
export const FEW_OBSERVATIONS = 10;

/** A node's amounts on one line, with the evidence behind them. */
export function Figures({ amounts, total, unit }: { amounts: Amounts; total: number; unit: Unit }) {
  const figure = (label: string, value: number) => (
    <span>
      <span className="muted">{label}</span> <b>{formatShare(value, total)}</b>{" "}
      {value > 0 && formatAmount(value, unit)}
    </span>
  );
  return (
    <p className="figures">
      {figure("This stack", amounts.total)} {figure("Self", amounts.self)}{" "}
      <span className={amounts.observations < FEW_OBSERVATIONS ? "warning" : "muted"}>
        {amounts.observations < FEW_OBSERVATIONS && "only "}
        {plural(amounts.observations, "observation")}
      </span>
    </p>
  );
}
