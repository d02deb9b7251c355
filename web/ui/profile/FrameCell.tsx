import { Fragment } from "react";
import type { Frame } from "../api/types.ts";
import { shortName, shortPlace } from "../format/names.ts";
import { KINDS } from "./kinds.ts";

/** Lets a long name wrap between its parts, and not in the middle of a word. */
function breakable(name: string) {
  return name.split(/(?<=::|[<.(])/).map((part, index) => (
    <Fragment key={index}>
      {part}
      <wbr />
    </Fragment>
  ));
}

/** The heading of a frame's row in a table. */
export function FrameCell({ frame }: { frame: Frame }) {
  return (
    <th scope="row">
      <button title={frame.text}>
        <span className={`swatch ${frame.kind}`} role="img" aria-label={KINDS.get(frame.kind)} />
        <span className="frame-name">{breakable(shortName(frame))}</span>{" "}
        <span className="frame-place muted">{shortPlace(frame) || KINDS.get(frame.kind)}</span>
      </button>
    </th>
  );
}
