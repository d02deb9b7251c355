import { useMemo, useState, type CSSProperties } from "react";
import { ROW_HEIGHT } from "../profile/layout.ts";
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
  const rows = useMemo(() => {
    const depths: number[] = [];
    for (const parent of flame.nodes.parent) depths.push((depths[parent] ?? 1) + 1);
    return depths.reduce((a, b) => Math.max(a, b), 1);
  }, [flame]);
  if (flame.total === 0) return null;
  return (
    <div className="block flame-block" style={{ "--graph": `${rows * ROW_HEIGHT}px` } as CSSProperties}>
      <ProfileView profile={profile} view={view} onView={(changes) => setView({ ...view, ...changes })} />
    </div>
  );
}
