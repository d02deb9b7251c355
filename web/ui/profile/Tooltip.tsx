import type { ReactNode } from "react";
import { place, shortName } from "../format/names.ts";
import type { Node } from "./tree.ts";

const DISTANCE = 14;

export interface Point {
  x: number;
  y: number;
}

export function Tooltip({ at, node, children }: { at: Point; node: Node; children: ReactNode }) {
  // It opens toward the middle of the window, so that it needs no measuring to stay inside.
  const { clientWidth, clientHeight } = document.documentElement;
  const position = {
    ...(at.x < clientWidth / 2 ? { left: at.x + DISTANCE } : { right: clientWidth - at.x + DISTANCE }),
    ...(at.y < clientHeight * 0.75 ? { top: at.y + DISTANCE } : { bottom: clientHeight - at.y + DISTANCE }),
  };
  return (
    <div className="tooltip panel" role="tooltip" style={position}>
      <p>
        <span className={`swatch ${node.frame.kind}`} /> <b>{shortName(node.frame)}</b>
      </p>
      {node.frame.file && <p className="muted">{place(node.frame)}</p>}
      {children}
    </div>
  );
}
