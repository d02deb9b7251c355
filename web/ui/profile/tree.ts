// A profile as a tree with one root. Nothing here recurses, because stacks can be very deep.

import type { Frame, Profile } from "../api/types.ts";

export interface Amounts {
  self: number;
  total: number;
  /** How many observations the total rests on. */
  observations: number;
}

export interface Node extends Amounts {
  frame: Frame;
  /** The ends of the total's 95% interval; null where its error is unknown. */
  low: number | null;
  high: number | null;
  parent: Node | undefined;
  depth: number;
  /** The sum of everything to its left in the flame graph. */
  offset: number;
  /** Its subtree is `nodes.slice(index, end)`. */
  index: number;
  end: number;
  /** A hash of the frames from the root to here, which names the same stack in any profile. */
  hash: number;
}

export interface Tree {
  root: Node;
  /** In preorder, from the root. */
  nodes: Node[];
}

const ROOT: Frame = { kind: "marker", name: "all", file: "", line: 0, text: "all" };

/** 32-bit FNV-1a. */
export function hashText(text: string): number {
  let hash = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
  return hash >>> 0;
}

function hashStack(parent: number, frame: number): number {
  const mixed = Math.imul(parent ^ frame, 0x9e3779b1);
  return ((mixed ^ (mixed >>> 15)) + 1) >>> 0;
}

/** What a tree is built from. */
export type Outline = Pick<Profile, "frames" | "nodes" | "total" | "low" | "high" | "observations">;

export function buildTree({ frames, nodes: columns, total, low, high, observations }: Outline): Tree {
  const root: Node = {
    frame: ROOT,
    parent: undefined,
    self: 0,
    total,
    low,
    high,
    observations,
    depth: 0,
    offset: 0,
    index: 0,
    end: 1,
    hash: 0,
  };
  const nodes = [root];
  const frameHashes = frames.map((frame) => hashText(frame.text));
  const nextChildOffset = [0];

  columns.frame.forEach((frameIndex, row) => {
    const [frame, parent] = [frames[frameIndex], nodes[(columns.parent[row] ?? NaN) + 1]];
    if (!frame || !parent) throw new Error(`node ${row} of the profile has no frame or no parent`);
    const total = columns.total[row] ?? 0;
    const offset = nextChildOffset[parent.index] ?? 0;
    nextChildOffset[parent.index] = offset + total;
    nextChildOffset.push(offset);
    nodes.push({
      frame,
      parent,
      self: columns.self[row] ?? 0,
      total,
      low: columns.low[row] ?? null,
      high: columns.high[row] ?? null,
      observations: columns.observations[row] ?? 0,
      depth: parent.depth + 1,
      offset,
      index: row + 1,
      end: row + 2,
      hash: hashStack(parent.hash, frameHashes[frameIndex] ?? 0),
    });
  });
  for (const { parent, end } of nodes.toReversed()) {
    if (parent) parent.end = Math.max(parent.end, end);
  }
  return { root, nodes };
}

/** Names a node in an address. The root's key is empty. */
export function keyOf(node: Node): string {
  return node.parent ? node.hash.toString(36) : "";
}

export function findNode({ nodes }: Tree, key: string): Node | undefined {
  const hash = key === "" ? 0 : parseInt(key, 36);
  return nodes.find((node) => node.hash === hash);
}

/** Of the nodes whose frame passes a test, the first with the highest score. */
export function bestNode(
  { nodes }: Tree,
  test: (frame: Frame) => boolean,
  score: (node: Node) => number,
): Node | undefined {
  let best: Node | undefined;
  for (const node of nodes) {
    if (node.parent && test(node.frame) && (!best || score(node) > score(best))) best = node;
  }
  return best;
}

export function contains(ancestor: Node, node: Node): boolean {
  return ancestor.index <= node.index && node.index < ancestor.end;
}

/** The frames from the top-level one down to this node's. */
export function stackOf(node: Node): Frame[] {
  const frames = [];
  for (let at = node; at.parent; at = at.parent) frames.push(at.frame);
  return frames.reverse();
}
