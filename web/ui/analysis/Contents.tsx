// The list of sections, which marks the one being read, and the choice of trace.

import { Fragment, useEffect, useState } from "react";
import type { KeyedSection } from "./document.ts";

/** A section is being read once its heading is this near the window's top, in pixels. */
const READING_LINE = 120;

export const idOf = (key: string) => `section-${encodeURIComponent(key)}`;

function useSectionInView(sections: KeyedSection[]): string | undefined {
  const [key, setKey] = useState<string>();
  useEffect(() => {
    const top = ({ key }: KeyedSection) => document.getElementById(idOf(key))?.getBoundingClientRect().top;
    const onScroll = () => setKey(sections.findLast((section) => (top(section) ?? NaN) < READING_LINE)?.key);
    addEventListener("scroll", onScroll, { passive: true });
    return () => removeEventListener("scroll", onScroll);
  }, [sections]);
  return key ?? sections[0]?.key;
}

interface Props {
  sections: KeyedSection[];
  traces: string[];
  trace: string | undefined;
  onTrace: (trace: string) => void;
  onSection: (key: string) => void;
}

export function Contents({ sections, traces, trace, onTrace, onSection }: Props) {
  const current = useSectionInView(sections);
  const firstOfTrace = sections.find((section) => section.trace !== null);
  return (
    <nav className="contents" aria-label="Contents">
      {sections.map((section, index) => (
        <Fragment key={section.key}>
          {section === firstOfTrace && traces.length > 1 && (
            <select aria-label="Trace" value={trace} onChange={(event) => onTrace(event.target.value)}>
              {traces.map((name) => (
                <option key={name} value={name}>
                  {name}
                </option>
              ))}
            </select>
          )}
          {section.trace === null && typeof sections[index - 1]?.trace === "string" && <hr />}
          <button aria-current={section.key === current || undefined} onClick={() => onSection(section.key)}>
            {section.title}
          </button>
        </Fragment>
      ))}
    </nav>
  );
}
