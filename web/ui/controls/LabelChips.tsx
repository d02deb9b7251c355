// The labels found in a selection. One with a single value says what is shown; others narrow it.

import { labelValue, withLabel } from "./selector.ts";
import "./selection.css";

interface Props {
  labels: Record<string, string[]>;
  query: string;
  onQuery: (query: string) => void;
}

export function LabelChips({ labels, query, onQuery }: Props) {
  const chip = (name: string, values: string[]) => {
    const [value = ""] = values;
    if (values.length > 1) {
      return (
        <select
          className="chip"
          aria-label={`Narrow by ${name}`}
          value=""
          onChange={({ target }) => onQuery(withLabel(query, name, target.value))}
        >
          <option value="" hidden>{`${name}: ${values.length} values`}</option>
          {values.map((option) => (
            <option key={option} value={option}>
              {option}
            </option>
          ))}
        </select>
      );
    }
    const required = labelValue(query, name) === value;
    return (
      <button
        className="chip"
        aria-pressed={required}
        title={required ? "Remove from the selector" : "Add to the selector"}
        onClick={() => onQuery(withLabel(query, name, required ? "" : value))}
      >
        {name}: <b>{value}</b>
      </button>
    );
  };
  return (
    <ul className="chips" aria-label="Labels">
      {Object.entries(labels).map(([name, values]) => (
        <li key={name}>{chip(name, values)}</li>
      ))}
    </ul>
  );
}
