// Picks a time range: a preset that ends now, or any two times.

import { useRef, useState } from "react";
import type { TimeRange } from "../api/types.ts";
import { describeRange, fromEditable, toEditable } from "../format/time.ts";
import "./range-picker.css";

const PRESETS = ["5m", "15m", "1h", "6h", "24h", "7d"].map((span) => ({ from: `now-${span}`, to: "now" }));

interface Props {
  range: TimeRange;
  onChange: (range: TimeRange) => void;
}

function RangeForm({ range, onChange }: Props) {
  const [draft, setDraft] = useState({ from: toEditable(range.from), to: toEditable(range.to) });
  const field = (end: keyof TimeRange, label: string) => (
    <label>
      {label}
      <input
        required
        spellCheck={false}
        value={draft[end]}
        onChange={(event) => setDraft({ ...draft, [end]: event.target.value })}
      />
    </label>
  );
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        onChange({ from: fromEditable(draft.from), to: fromEditable(draft.to) });
      }}
    >
      {field("from", "From")}
      {field("to", "To")}
      <p className="muted">
        <code>now-30m</code> or <code>2026-01-31 14:00</code>, in{" "}
        {Intl.DateTimeFormat().resolvedOptions().timeZone}
      </p>
      <button className="primary">Apply range</button>
    </form>
  );
}

export function RangePicker({ range, onChange }: Props) {
  const [open, setOpen] = useState(false);
  const toggle = useRef<HTMLButtonElement>(null);
  const close = () => {
    setOpen(false);
    toggle.current?.focus();
  };
  const pick = (picked: TimeRange) => {
    close();
    onChange(picked);
  };
  return (
    <div
      className="range-picker"
      onKeyDown={(event) => {
        if (event.key === "Escape") close();
      }}
    >
      <button
        ref={toggle}
        className="opens"
        aria-label={`Time range: ${describeRange(range)}`}
        aria-expanded={open}
        onClick={() => setOpen(!open)}
      >
        {describeRange(range)}
      </button>
      {open && (
        <>
          <div className="range-backdrop" onClick={close} />
          <div className="range-menu panel" role="dialog" aria-label="Choose a time range">
            <RangeForm range={range} onChange={pick} />
            <div className="range-presets">
              {PRESETS.map((preset) => (
                <button
                  key={preset.from}
                  className="quiet"
                  aria-current={preset.from === range.from && preset.to === range.to}
                  onClick={() => pick(preset)}
                >
                  {describeRange(preset)}
                </button>
              ))}
            </div>
          </div>
        </>
      )}
    </div>
  );
}
