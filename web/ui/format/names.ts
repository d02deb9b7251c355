// Short forms of frame names. C++ kernel names run to thousands of characters.

import type { Frame } from "../api/types.ts";

const LONGEST = 96;

/** Operators hold brackets that open nothing, so they are matched first. */
const TOKEN = /\boperator(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?)|->|[<>()]/g;

/** Replaces whatever is nested in more than `levels` pairs of brackets with an ellipsis. */
function collapse(name: string, levels: number): string {
  let kept = "";
  let keptUpTo = 0;
  let depth = 0;
  for (const { 0: token, index } of name.matchAll(TOKEN)) {
    if (token === "<" || token === "(") {
      if (depth++ === levels) {
        kept += name.slice(keptUpTo, index + 1);
        keptUpTo = index + 1;
      }
    } else if ((token === ">" || token === ")") && depth > 0 && --depth === levels) {
      if (index > keptUpTo) kept += "…";
      keptUpTo = index;
    }
  }
  return kept + name.slice(keptUpTo);
}

/** Drops the namespaces inside brackets: in a kernel's name the functor matters, not where it lives. */
function withoutInnerNamespaces(name: string): string {
  return name.replace(/([<(,] ?(?:const )?)(?:\w+::)+/g, "$1");
}

function withoutParameters(name: string): string {
  return name.replace(/(?<!operator)\([^()]*(?:\([^()]*\)[^()]*)*\)( const)?$/, "");
}

function clip(text: string, length: number): string {
  return text.length <= length ? text : `${text.slice(0, length - 1)}…`;
}

/** The name in at most 96 characters, giving up the least telling parts first. */
export function shortName({ kind, name }: Frame): string {
  if (kind === "python" || kind === "marker") return clip(name, LONGEST);
  const plain = name.replace(/^void /, "").replaceAll("(anonymous namespace)::", "");
  if (plain.length <= LONGEST) return plain;

  const compact = withoutInnerNamespaces(plain);
  let short = compact;
  for (let levels = 4; levels >= 1 && short.length > LONGEST; levels--) {
    short = collapse(compact, levels);
    if (short.length > LONGEST) short = withoutParameters(short);
  }
  // A template's first arguments tell its instances apart, so a cut at the end is best, unless the
  // function's own name comes after them.
  return clip(short.length <= LONGEST || short.endsWith(">") ? short : collapse(short, 0), LONGEST);
}

/** `addmm` for `at::native::addmm`: what a narrow box shows. */
export function withoutNamespace(name: string): string {
  return name.replace(/^(?:\w+::)+/, "");
}

/** `/app/model.py:42`, or a native frame's library; "" if the frame has no place. */
export function place({ file, line }: Frame): string {
  return line > 0 ? `${file}:${line}` : file;
}

/** The place without its folders. */
export function shortPlace(frame: Frame): string {
  return place(frame).slice(frame.file.lastIndexOf("/") + 1);
}

type Named = Pick<Frame, "name" | "file">;

/** Whether two frames are of one function, whatever their folders and lines. */
export function isSameFunction(a: Named, b: Named): boolean {
  const fileName = ({ file }: Named) => file.slice(file.lastIndexOf("/") + 1);
  return a.name === b.name && fileName(a) === fileName(b);
}

/** A folded frame without its line and its closing bracket, which finds every line of the function. */
export function withoutLine(folded: string): string {
  return folded.replace(/(:\d+)?\)$/, "");
}

/** Whether a frame is of the function that a folded frame names, whatever their folders and lines. */
export function isFunctionOf(frame: Frame, folded: string): boolean {
  const bare = (text: string) => withoutLine(text).replace(/ \(.*\//, " (");
  return frame.kind === "python" ? bare(frame.text) === bare(folded) : frame.text === folded;
}
