// The selected frame in full, as text that can be read and copied.

import type { ReactNode } from "react";
import { CopyButton } from "../controls/CopyButton.tsx";
import { place } from "../format/names.ts";
import { KINDS } from "./kinds.ts";
import { stackOf, type Node } from "./tree.ts";

interface Props {
  node: Node;
  /** Its figures. */
  children: ReactNode;
  /** Undefined if the node is zoomed to already. */
  onZoom: (() => void) | undefined;
}

export function Details({ node, children, onZoom }: Props) {
  const { frame } = node;
  const stack = stackOf(node).map(({ text }) => text);
  return (
    <section className="details" aria-label="Selected frame" aria-live="polite">
      {node.parent ? (
        <>
          <p className="full-name" tabIndex={0}>
            <span className={`swatch ${frame.kind}`} role="img" aria-label={KINDS.get(frame.kind)} />{" "}
            <b>{frame.name}</b> <span className="muted">{place(frame)}</span>
          </p>
          <footer>
            {children}
            <div className="actions">
              {onZoom && (
                <button className="small" onClick={onZoom}>
                  Zoom in
                </button>
              )}
              <CopyButton label="Copy name" text={frame.name} />
              {frame.file && <CopyButton label="Copy location" text={place(frame)} />}
              <CopyButton label="Copy stack" text={stack.join("\n")} />
            </div>
          </footer>
        </>
      ) : (
        <p className="muted">
          Click a frame to zoom in and read it in full. Keys: <kbd>←</kbd> <kbd>↑</kbd> <kbd>↓</kbd>{" "}
          <kbd>→</kbd> move, <kbd>Enter</kbd> zooms in, <kbd>Esc</kbd> zooms out, <kbd>/</kbd> searches.
        </p>
      )}
    </section>
  );
}
