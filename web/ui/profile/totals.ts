// Sums over a tree. A stack counts once, however often recursion repeats a frame in it.

import type { Frame } from "../api/types.ts";
import type { Amounts, Node, Tree } from "./tree.ts";

export interface FrameTotal extends Amounts {
  frame: Frame;
  /** Where the frame is widest in the flame graph. */
  largest: Node;
}

export function totalsByFrame({ nodes }: Tree): Map<Frame, FrameTotal> {
  const totals = new Map<Frame, FrameTotal & { countedUpTo: number }>();
  for (const node of nodes.slice(1)) {
    const { frame } = node;
    let sum = totals.get(frame);
    if (!sum) {
      sum = { frame, self: 0, total: 0, observations: 0, largest: node, countedUpTo: 0 };
      totals.set(frame, sum);
    }
    sum.self += node.self;
    if (node.index < sum.countedUpTo) continue;
    sum.total += node.total;
    sum.observations += node.observations;
    sum.countedUpTo = node.end;
    if (node.total > sum.largest.total) sum.largest = node;
  }
  return totals;
}

/** The frames whose folded form holds the text, in any case; undefined if nothing is searched for. */
export function findFrames(frames: Frame[], search: string): Set<Frame> | undefined {
  const text = search.trim().toLowerCase();
  return text === "" ? undefined : new Set(frames.filter((frame) => frame.text.toLowerCase().includes(text)));
}

/** The sum of the stacks that hold any of the frames. */
export function totalUnder({ nodes }: Tree, frames: Set<Frame>): number {
  let total = 0;
  let countedUpTo = 0;
  for (const node of nodes) {
    if (node.index >= countedUpTo && frames.has(node.frame)) {
      total += node.total;
      countedUpTo = node.end;
    }
  }
  return total;
}
