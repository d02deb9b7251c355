// A profile's total, and how much evidence it rests on.

import type { Profile } from "../api/types.ts";
import { profileType } from "../format/profile-types.ts";
import { formatAmount, formatShare, plural } from "../format/units.ts";

export function Summary({ profile: { type, unit, total, observations, coverage } }: { profile: Profile }) {
  const partial = coverage !== null && coverage.ratio < 1;
  const exact = unit === "count" && observations === total && !partial;
  return (
    <p className="summary">
      <strong>
        {!exact && "≈ "}
        {formatAmount(total, unit)} {profileType(type).amountOf}
      </strong>{" "}
      <span className="muted">
        {exact ? "each one observed" : `estimated from ${plural(observations, "observation")}`}
      </span>{" "}
      {coverage && (
        <span
          className={partial ? "warning" : "muted"}
          title={`Observed for ${formatAmount(coverage.observed_ns, "ns")} of ${formatAmount(coverage.elapsed_ns, "ns")}, summed over processes`}
        >
          {formatShare(coverage.ratio, 1)} coverage
        </span>
      )}
    </p>
  );
}
