import { useMemo, useState } from "react";
import { ProfileView } from "../profile/ProfileView.tsx";
import type { View } from "../profile/view.ts";
import type { Flame } from "./document.ts";

export function FlameBlock({ flame }: { flame: Flame }) {
  const [view, setView] = useState<View>({ search: "", zoom: "", sort: "" });
  // A trace holds every event, so its figures have no interval, and none rests on too few samples.
  const profile = useMemo(() => {
    const nodes = { ...flame.nodes, observations: [], low: [], high: [] };
    return { ...flame, nodes, observations: 0, low: null, high: null };
  }, [flame]);
  if (flame.total === 0) return null;
  return (
    <div className="block flame-block">
      <ProfileView profile={profile} view={view} onView={(changes) => setView({ ...view, ...changes })} />
    </div>
  );
}
