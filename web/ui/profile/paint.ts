// Draws the rows of a flame graph that are scrolled into view.

import type { Frame } from "../api/types.ts";
import type { Theme } from "../app/theme.ts";
import { shortName, shortPlace, withoutNamespace } from "../format/names.ts";
import { ROW_HEIGHT, type Box, type Rows } from "./layout.ts";
import { hashText, type Node } from "./tree.ts";

const PADDING = 4;
const NARROWEST_LABEL = 22;
/** Frames of one file share a shade, so that a change of file or library shows. */
const SHADES = [1, 0.88, 0.76];
const CALLER_OPACITY = 0.45;
const UNMATCHED_OPACITY = 0.16;

export interface Scene {
  rows: Rows;
  zoom: Node;
  selected: Node;
  matches: Set<Frame> | undefined;
  /** Names a node's colour, in place of its kind's. */
  colourOf: ((node: Node) => string) | undefined;
  theme: Theme;
  width: number;
  height: number;
  scrollTop: number;
}

interface Label {
  text: string;
  width: number;
}

const shades = new WeakMap<Frame, number>();
const labels = new WeakMap<Frame, Label[]>();

function remembered<K, T>(
  cache: { get: (key: K) => T | undefined; set: (key: K, value: T) => unknown },
  key: K,
  make: () => NoInfer<T>,
): T {
  const value = cache.get(key) ?? make();
  cache.set(key, value);
  return value;
}

/** The longest of a frame's labels that fits, or else the shortest one cut off. */
function fitLabel(context: CanvasRenderingContext2D, frame: Frame, room: number): string {
  const choices = remembered(labels, frame, () => {
    const name = shortName(frame);
    const texts = [frame.file ? `${name} (${shortPlace(frame)})` : name, name, withoutNamespace(name)];
    return texts.map((text) => ({ text, width: context.measureText(text).width }));
  });
  let cut = "";
  for (const { text, width } of choices) {
    if (width <= room) return text;
    cut = text.slice(0, Math.max(0, Math.floor((text.length * room) / width) - 2));
  }
  return cut.length < 2 ? "" : `${cut}…`;
}

export function paint(canvas: HTMLCanvasElement, scene: Scene): void {
  const { rows, zoom, selected, matches, colourOf, theme, width, height, scrollTop } = scene;
  const context = canvas.getContext("2d");
  if (!context) return;
  // Setting the size clears the canvas too.
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `12px ${theme("font")}`;
  context.textBaseline = "middle";

  const colours = new Map<string, [fill: string, onFill: string]>();
  const [ink, muted] = [theme("text"), theme("muted")];

  const paintBox = ({ node, left, right }: Box, top: number) => {
    const { frame } = node;
    const colour = colourOf?.(node) ?? frame.kind;
    const [fill, onFill] = remembered(colours, colour, () => [
      theme(colour) || muted,
      theme(`on-${colour}`) || ink,
    ]);
    const unmatched = matches?.has(frame) === false;
    const faded = unmatched || (node.depth < zoom.depth && !matches);
    const boxWidth = right - left > 3 ? right - left - 1 : right - left;

    if (faded) context.globalAlpha = unmatched ? UNMATCHED_OPACITY : CALLER_OPACITY;
    else if (!colourOf)
      context.globalAlpha = remembered(
        shades,
        frame,
        () => SHADES[hashText(frame.file) % SHADES.length] ?? 1,
      );
    context.fillStyle = fill;
    context.fillRect(left, top, boxWidth, ROW_HEIGHT - 1);
    context.globalAlpha = 1;

    const room = boxWidth - 2 * PADDING;
    if (room >= NARROWEST_LABEL) {
      context.fillStyle = unmatched ? muted : faded ? ink : onFill;
      context.fillText(fitLabel(context, frame, room), left + PADDING, top + ROW_HEIGHT / 2, room);
    }
    if (node === selected && node.parent) {
      context.strokeStyle = ink;
      context.lineWidth = 2;
      context.strokeRect(left + 1, top + 1, Math.max(boxWidth - 2, 1), ROW_HEIGHT - 3);
    }
  };

  const last = Math.ceil((scrollTop + height) / ROW_HEIGHT);
  for (let depth = Math.floor(scrollTop / ROW_HEIGHT); depth < last; depth++) {
    for (const box of rows[depth] ?? []) paintBox(box, depth * ROW_HEIGHT - Math.round(scrollTop));
  }
}
