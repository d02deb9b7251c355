// A profile's total, and how much evidence it rests on.

import type { Profile } from "../api/types.ts";
import { profileType } from "../format/profile-types.ts";
import { formatAmount, formatShare } from "../format/units.ts";
import { describeInterval, evidence } from "./evidence.ts";

/** A healthy agent misses moments here and there, which is no reason to warn. */
const GOOD_COVERAGE = 0.99;

export function Summary({ profile }: { profile: Profile }) {
  const { type, unit, total, coverage } = profile;
  const { estimated, basis } = evidence(profile);
  const interval = describeInterval(profile, unit);
  return (
    <p className="summary">
      <strong>
        {estimated && "≈ "}
        {formatAmount(total, unit)} {profileType(type).amountOf}
      </strong>{" "}
      <span className="muted">{basis}</span> {interval && <span className="muted">{interval}</span>}{" "}
      {coverage && (
        <span
          className={coverage.ratio < GOOD_COVERAGE ? "warning" : "muted"}
          title={`Observed for ${formatAmount(coverage.observed_ns, "ns")} of ${formatAmount(coverage.elapsed_ns, "ns")}, summed over processes`}
        >
          {formatShare(coverage.ratio, 1)} coverage
        </span>
      )}
    </p>
  );
}
