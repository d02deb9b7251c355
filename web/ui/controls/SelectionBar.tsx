// The controls that pick profiles: service, type, selector and time range.

import { useId, useState } from "react";
import type { Selection } from "../api/types.ts";
import { PROFILE_TYPES, profileType } from "../format/profile-types.ts";
import { RangePicker } from "./RangePicker.tsx";
import { labelValue, withLabel } from "./selector.ts";
import "./selection.css";

interface Props {
  selection: Selection;
  services: string[];
  /** Undefined while that is unknown. */
  typesWithData: string[] | undefined;
  onChange: (changes: Partial<Selection>) => void;
  onRefresh: () => void;
  /** For a second bar, which shares the first one's type and Refresh button. */
  secondary?: boolean;
}

function ServicePicker({ selection: { query }, services, onChange }: Props) {
  const service = labelValue(query, "service");
  const options = ["", ...new Set([...services, ...(service ? [service] : [])])];
  // Options go by position, since any text can be a service's name.
  return (
    <label className="field">
      <span>Service</span>
      <select
        aria-label="Service"
        value={service === null ? -1 : options.indexOf(service)}
        onChange={({ target }) =>
          onChange({ query: withLabel(query, "service", options[Number(target.value)] ?? "") })
        }
      >
        {service === null && <option value={-1}>As in the selector</option>}
        {options.map((name, index) => (
          <option key={name} value={index}>
            {name || "All services"}
          </option>
        ))}
      </select>
    </label>
  );
}

export function TypePicker({
  selection: { type },
  typesWithData,
  onChange,
}: Pick<Props, "selection" | "typesWithData" | "onChange">) {
  const types = [...new Set([...PROFILE_TYPES.keys(), ...(typesWithData ?? []), type])];
  const options = (withData: boolean) =>
    types
      .filter((name) => (typesWithData?.includes(name) ?? true) === withData)
      .map((name) => (
        <option key={name} value={name}>
          {profileType(name).title}
        </option>
      ));
  const withoutData = options(false);
  return (
    <label className="field">
      <span>Type</span>
      <select aria-label="Type" value={type} onChange={({ target }) => onChange({ type: target.value })}>
        {options(true)}
        {withoutData.length > 0 && <optgroup label="No data here">{withoutData}</optgroup>}
      </select>
    </label>
  );
}

function SelectorInput({ selection: { query }, onChange, onRefresh }: Props) {
  const id = useId();
  // An edit is dropped when the selector changes some other way, such as by Back.
  const [edit, setEdit] = useState({ of: query, text: query });
  if (edit.of !== query) setEdit({ of: query, text: query });
  return (
    <form
      className="field selector"
      onSubmit={(event) => {
        event.preventDefault();
        const edited = edit.text.trim() || "{}";
        setEdit({ of: query, text: edited });
        if (edited === query) onRefresh();
        else onChange({ query: edited });
      }}
    >
      <label htmlFor={id}>Selector</label>
      <input
        id={id}
        autoComplete="off"
        spellCheck={false}
        placeholder={'{service="train", rank=~"0|1"}'}
        value={edit.text}
        onChange={({ target }) => setEdit({ of: query, text: target.value })}
      />
      {edit.text !== query && <button className="primary">Apply</button>}
    </form>
  );
}

export function SelectionBar(props: Props) {
  return (
    <div className="selection-bar">
      <ServicePicker {...props} />
      {!props.secondary && <TypePicker {...props} />}
      <SelectorInput {...props} />
      <RangePicker range={props.selection} onChange={props.onChange} />
      {!props.secondary && <button onClick={props.onRefresh}>Refresh</button>}
    </div>
  );
}
