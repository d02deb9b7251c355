// Where each node of a flame graph lies. The root is on top, and callees are under their callers.

import type { Node, Tree } from "./tree.ts";

export const ROW_HEIGHT = 19;

export interface Box {
  node: Node;
  left: number;
  right: number;
}

/** The boxes at each depth, from left to right. */
export type Rows = Box[][];

/**
 * Spreads `zoom` over the width, under its callers. Edges are whole pixels, so a row never has more
 * boxes than pixels, and a crowd of tiny nodes still fills the space that it takes.
 */
export function layOut({ nodes }: Tree, zoom: Node, width: number): Rows {
  const rows: Rows = [];
  for (let node = zoom.parent; node; node = node.parent) rows.push([{ node, left: 0, right: width }]);
  rows.reverse();

  const pixel = (offset: number) => Math.round(((offset - zoom.offset) / zoom.total) * width);
  let node: Node | undefined = zoom;
  while (node && node.index < zoom.end) {
    const [left, right]: [number, number] = [pixel(node.offset), pixel(node.offset + node.total)];
    if (right > left) (rows[node.depth] ??= []).push({ node, left, right });
    node = nodes[right > left ? node.index + 1 : node.end];
  }
  return rows;
}

export function nodeAt(rows: Rows, x: number, y: number): Node | undefined {
  return rows[Math.floor(y / ROW_HEIGHT)]?.find(({ left, right }) => left <= x && x < right)?.node;
}

/** The node that an arrow key leads to: the caller, the widest callee, or the next in the row. */
export function neighbour(rows: Rows, node: Node, key: string): Node | undefined {
  const row = (depth: number) => rows[depth]?.map((box) => box.node) ?? [];
  switch (key) {
    case "ArrowUp":
      return node.parent;
    case "ArrowDown":
      return row(node.depth + 1)
        .filter((below) => below.parent === node)
        .sort((a, b) => b.total - a.total)[0];
    case "ArrowLeft":
      return row(node.depth).findLast((other) => other.index < node.index);
    case "ArrowRight":
      return row(node.depth).find((other) => other.index > node.index);
    default:
      return undefined;
  }
}
