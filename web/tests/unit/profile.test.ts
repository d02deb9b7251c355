import { describe, expect, test } from "vitest";
import type { Profile } from "../../ui/api/types.ts";
import { layOut, neighbour, nodeAt, ROW_HEIGHT, type Rows } from "../../ui/profile/layout.ts";
import { parseOrder, sortAfterClick, sortTotals } from "../../ui/profile/sort.ts";
import { findFrames, totalsByFrame, totalUnder } from "../../ui/profile/totals.ts";
import { buildTree, findNode, keyOf, stackOf, type Node, type Tree } from "../../ui/profile/tree.ts";

/** Takes an outline of nodes in preorder, as `[depth, name, self, total]`. */
function profileOf(outline: [number, string, number, number][]): Profile {
  const names = [...new Set(outline.map(([, name]) => name))];
  const lastAtDepth: number[] = [];
  const parent = outline.map(([depth], row) => {
    lastAtDepth[depth] = row;
    return lastAtDepth[depth - 1] ?? -1;
  });
  const totals = outline.map(([, , , total]) => total);
  const total = totals.filter((_, row) => parent[row] === -1).reduce((a, b) => a + b, 0);
  return {
    ...{ type: "gpu_launches", unit: "count", from: "", to: "", coverage: null, total, observations: total },
    ...{ low: total, high: total },
    frames: names.map((name) => ({ kind: "other", name, file: "", line: 0, text: name })),
    nodes: {
      parent,
      frame: outline.map(([, name]) => names.indexOf(name)),
      self: outline.map(([, , self]) => self),
      total: totals,
      observations: totals,
      low: totals.map((value) => value - 1),
      high: totals.map((value) => value + 2),
    },
  };
}

function at(tree: Tree, path: string): Node {
  const node = tree.nodes.find(
    (node) =>
      stackOf(node)
        .map(({ name }) => name)
        .join(";") === path,
  );
  if (!node) throw new Error(`no stack ${path}`);
  return node;
}

const drawn = (rows: Rows) =>
  rows.map((row) => row.map(({ node, left, right }) => `${node.frame.name} ${left}-${right}`).join(", "));

const profile = profileOf([
  [0, "main", 10, 80],
  [1, "load", 20, 20],
  [1, "walk", 5, 50],
  [2, "walk", 15, 45],
  [3, "load", 30, 30],
  [0, "worker", 20, 20],
]);
const tree = buildTree(profile);

describe("totals", () => {
  const totals = [...totalsByFrame(tree).values()];

  test("a recursive frame counts each stack once, and a frame with two callers counts both", () => {
    expect(
      totals.map(({ frame, self, total, observations }) => [frame.name, self, total, observations]),
    ).toEqual([
      ["main", 10, 80, 80],
      ["load", 50, 50, 50],
      ["walk", 20, 50, 50],
      ["worker", 20, 20, 20],
    ]);
  });

  test("a frame leads to its widest place", () => {
    expect(totals[1]?.largest).toBe(at(tree, "main;walk;walk;load"));
  });

  test.each([
    ["WALK ", 50],
    ["l", 70],
    ["w", 70],
    ["all", 0],
    [".*", 0],
  ])("a search for %j matches stacks worth %i", (search, total) => {
    expect(totalUnder(tree, findFrames(profile.frames, search) ?? new Set(profile.frames))).toBe(total);
  });

  test("a second click on a heading reverses its order, and a third restores it", () => {
    const names = (sort: string) => sortTotals(totals, parseOrder(sort)).map(({ frame }) => frame.name);
    expect(names("nonsense")).toEqual(["load", "walk", "worker", "main"]);
    const first = sortAfterClick(parseOrder(""), "total");
    expect(names(first)).toEqual(["main", "walk", "load", "worker"]);
    const second = sortAfterClick(parseOrder(first), "total");
    expect(names(second)).toEqual(["worker", "load", "walk", "main"]);
    expect(sortAfterClick(parseOrder(second), "total")).toBe(first);
  });
});

describe("keys", () => {
  test("a key finds the same stack in another profile, and nothing where that stack is absent", () => {
    const other = buildTree(
      profileOf([
        [0, "idle", 1, 1],
        [0, "main", 0, 2],
        [1, "walk", 2, 2],
      ]),
    );
    expect(findNode(other, keyOf(at(tree, "main;walk")))).toBe(at(other, "main;walk"));
    expect(findNode(other, keyOf(at(tree, "main;walk;walk")))).toBeUndefined();
    expect(findNode(other, keyOf(tree.root))).toBe(other.root);
  });

  test("every level of a recursion 20,000 deep has its own key and row", () => {
    const deep = buildTree(profileOf(Array.from({ length: 20_000 }, (_, depth) => [depth, "f", 0, 1])));
    expect(new Set(deep.nodes.map(keyOf)).size).toBe(20_001);
    expect(layOut(deep, deep.root, 100)).toHaveLength(20_001);
  });
});

describe("layout", () => {
  const rows = layOut(tree, tree.root, 200);

  test("widths follow totals, and callees lie under their caller", () => {
    expect(drawn(rows)).toEqual([
      "all 0-200",
      "main 0-160, worker 160-200",
      "load 0-40, walk 40-140",
      "walk 40-130",
      "load 40-100",
    ]);
  });

  test("a zoom fills the width under its callers, and hides the rest", () => {
    expect(drawn(layOut(tree, at(tree, "main;walk"), 100))).toEqual([
      "all 0-100",
      "main 0-100",
      "walk 0-100",
      "walk 0-90",
      "load 0-60",
    ]);
  });

  test("nodes narrower than a pixel fill their space with one box a pixel", () => {
    const wide = buildTree(profileOf(Array.from({ length: 1000 }, (_, index) => [0, `f${index}`, 1, 1])));
    expect(layOut(wide, wide.root, 5)[1]?.map(({ left, right }) => `${left}-${right}`)).toEqual([
      "0-1",
      "1-2",
      "2-3",
      "3-4",
      "4-5",
    ]);
  });

  test("a point finds the node under it, and self time is empty space", () => {
    expect(nodeAt(rows, 40, 2 * ROW_HEIGHT)).toBe(at(tree, "main;walk"));
    expect(nodeAt(rows, 39, 3 * ROW_HEIGHT - 1)).toBe(at(tree, "main;load"));
    expect(nodeAt(rows, 150, 2 * ROW_HEIGHT)).toBeUndefined();
  });

  test.each([
    ["main", "ArrowDown", "main;walk"],
    ["main", "ArrowRight", "worker"],
    ["main;walk", "ArrowLeft", "main;load"],
    ["main;walk", "ArrowUp", "main"],
    ["main;load", "ArrowDown", undefined],
  ])("from %s, %s leads to %s", (from, key, to) => {
    expect(neighbour(rows, at(tree, from), key)).toBe(to && at(tree, to));
  });
});

test("the root has the total's interval, and each node its own", () => {
  const { nodes } = buildTree(
    profileOf([
      [0, "a", 4, 4],
      [0, "b", 6, 6],
    ]),
  );
  expect(nodes.map(({ low, high }) => [low, high])).toEqual([
    [10, 10],
    [3, 6],
    [5, 8],
  ]);
});
