// Which node of a flame graph fills the width, and which is selected.

import { useMemo, useState } from "react";
import type { Step } from "../app/address.ts";
import { contains, findNode, keyOf, type Node, type Tree } from "./tree.ts";
import type { View } from "./view.ts";

/** `lead` is selected while nothing is zoomed to or picked. */
export function useFocus(
  tree: Tree,
  view: View,
  onView: (changes: Partial<View>, step: Step) => void,
  lead?: Node,
) {
  const zoomFound = useMemo(() => findNode(tree, view.zoom), [tree, view.zoom]);
  const zoom = zoomFound ?? tree.root;
  // A pick holds for the zoom that it was made in; after Back, the zoomed node is selected.
  const [pick, setPick] = useState<{ key: string; zoom: string }>();
  const picked = pick?.zoom === view.zoom ? findNode(tree, pick.key) : undefined;
  const selected = picked ?? (zoom.parent ? zoom : (lead ?? zoom));

  const zoomTo = (node: Node) => {
    setPick(undefined);
    onView({ zoom: keyOf(node) }, "push");
  };
  const select = (node: Node) => {
    const inView = contains(zoom, node) || contains(node, zoom);
    if (!inView) onView({ zoom: "" }, "push");
    setPick({ key: keyOf(node), zoom: inView ? view.zoom : "" });
  };
  return { zoom, zoomFound: zoomFound !== undefined, selected, zoomTo, select };
}
