// The flame graph. Browsers cap a canvas at some 16,000 pixels, which 1,000 rows exceed, so the
// canvas is only as tall as the view, and stays put while an empty element scrolls behind it.

import {
  useLayoutEffect,
  useMemo,
  useRef,
  useState,
  type KeyboardEvent,
  type MouseEvent,
  type ReactNode,
} from "react";
import type { Frame } from "../api/types.ts";
import { useTheme } from "../app/theme.ts";
import { useSize } from "../controls/use-size.ts";
import { layOut, neighbour, nodeAt, ROW_HEIGHT } from "./layout.ts";
import { paint } from "./paint.ts";
import { Tooltip, type Point } from "./Tooltip.tsx";
import type { Node, Tree } from "./tree.ts";

/** How many callers stay in view above the node that is zoomed to. */
const CALLERS_IN_VIEW = 3;

interface Props {
  tree: Tree;
  zoom: Node;
  selected: Node;
  matches: Set<Frame> | undefined;
  /** What the tooltip says of a node. */
  figures: (node: Node) => ReactNode;
  /** Names a node's colour in `base.css`. By default that is its frame's kind. */
  colourOf?: (node: Node) => string;
  onZoom: (node: Node) => void;
  onSelect: (node: Node) => void;
}

export function FlameGraph({ tree, zoom, selected, matches, figures, colourOf, onZoom, onSelect }: Props) {
  const scroller = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const { width, height } = useSize(scroller);
  const theme = useTheme();
  const rows = useMemo(() => layOut(tree, zoom, width), [tree, zoom, width]);
  const [scrollTop, setScrollTop] = useState(0);
  const [pointer, setPointer] = useState<{ inCanvas: Point; inWindow: Point }>();

  const measured = width > 0;
  useLayoutEffect(() => {
    if (measured) scroller.current?.scrollTo({ top: (zoom.depth - CALLERS_IN_VIEW) * ROW_HEIGHT });
  }, [zoom.hash, zoom.depth, measured]);

  useLayoutEffect(() => {
    const view = scroller.current;
    if (!view || !measured) return;
    const top = selected.depth * ROW_HEIGHT;
    const lowest = top + 2 * ROW_HEIGHT - view.clientHeight;
    view.scrollTo({ top: Math.min(Math.max(view.scrollTop, lowest), top - ROW_HEIGHT) });
  }, [selected.hash, selected.depth, measured]);

  useLayoutEffect(() => {
    if (!canvas.current || !scroller.current) return;
    // The effects above may have scrolled, and the state learns of that only a frame later.
    const scene = { rows, zoom, selected, matches, colourOf, theme, width, height };
    paint(canvas.current, { ...scene, scrollTop: scroller.current.scrollTop });
  }, [rows, zoom, selected, matches, colourOf, theme, width, height, scrollTop]);

  const under = ({ x, y }: Point) => nodeAt(rows, x, y + scrollTop);
  const inCanvas = (event: MouseEvent): Point => {
    const { left, top } = event.currentTarget.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Enter") onZoom(selected);
    else if (event.key === "Escape") onZoom(tree.root);
    else if (event.key.startsWith("Arrow")) onSelect(neighbour(rows, selected, event.key) ?? selected);
    else return;
    event.preventDefault();
  };

  const hovered = pointer && under(pointer.inCanvas);
  return (
    <div
      className="flame"
      ref={scroller}
      tabIndex={0}
      role="application"
      aria-label="Flame graph. Arrow keys move, Enter zooms in, and Escape zooms out."
      onKeyDown={onKeyDown}
      onScroll={(event) => setScrollTop(event.currentTarget.scrollTop)}
    >
      <div style={{ height: Math.max(rows.length * ROW_HEIGHT, height) }}>
        <canvas
          ref={canvas}
          style={{ width, height, cursor: hovered ? "pointer" : "default" }}
          onMouseMove={(event) =>
            setPointer({ inCanvas: inCanvas(event), inWindow: { x: event.clientX, y: event.clientY } })
          }
          onMouseLeave={() => setPointer(undefined)}
          onClick={(event) => {
            const node = under(inCanvas(event));
            setPointer(undefined);
            if (node) onZoom(node);
          }}
        />
      </div>
      {hovered && (
        <Tooltip at={pointer.inWindow} node={hovered}>
          {figures(hovered)}
        </Tooltip>
      )}
    </div>
  );
}
