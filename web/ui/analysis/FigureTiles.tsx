import { formatValue, valueOf } from "./cells.ts";
import type { Cell } from "./document.ts";

/** Labelled figures. One that the input does not hold has no tile. */
export function FigureTiles({ figures }: { figures: [string, Cell][] }) {
  return (
    <dl className="block tiles">
      {figures.map(([label, cell], index) => {
        const value = valueOf(cell);
        return (
          value && (
            <div key={index} className="panel">
              <dt>{label}</dt>
              <dd className={value.kind}>{formatValue(value)}</dd>
            </div>
          )
        );
      })}
    </dl>
  );
}
