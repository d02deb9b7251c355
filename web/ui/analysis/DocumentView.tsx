// A report on traces. It makes no requests and keeps no address, so any page can hold it.

import { useEffect, useMemo } from "react";
import type { Step } from "../app/address.ts";
import "./analysis.css";
import { BarChart } from "./BarChart.tsx";
import "./charts.css";
import { Contents, idOf } from "./Contents.tsx";
import { DataTable } from "./DataTable.tsx";
import { sectionsOf, tracesOf, type Block, type Document } from "./document.ts";
import { FigureTiles } from "./FigureTiles.tsx";
import { FindingCards } from "./FindingCards.tsx";
import { FlameBlock } from "./FlameBlock.tsx";
import { HeatMapChart } from "./HeatMapChart.tsx";
import { LineChart } from "./LineChart.tsx";

function BlockView({ block, content }: Block) {
  switch (block) {
    case "text":
      return <p className="block prose">{content}</p>;
    case "findings":
      return <FindingCards findings={content} />;
    case "figures":
      return <FigureTiles figures={content} />;
    case "table":
      // The name as its key keeps a table's order and filter when the trace changes.
      return <DataTable key={content.name} table={content} />;
    case "chart":
      return content.chart === "bars" ? <BarChart chart={content} /> : <LineChart chart={content} />;
    case "heat_map":
      return <HeatMapChart map={content} />;
    case "flame":
      return <FlameBlock flame={content} />;
  }
}

interface Props {
  report: Document;
  /** The trace that is shown, and the key of the section to scroll to. */
  view: { trace: string | undefined; section: string };
  onView: (changes: { trace?: string; section?: string }, step: Step) => void;
}

const scrollTo = (key: string) => document.getElementById(idOf(key))?.scrollIntoView();

export function DocumentView({ report, view: { trace, section }, onView }: Props) {
  const traces = useMemo(() => tracesOf(report), [report]);
  const sections = useMemo(() => sectionsOf(report, trace), [report, trace]);
  useEffect(() => {
    scrollTo(section);
  }, [section]);

  return (
    <div className="analysis">
      <Contents
        {...{ sections, traces, trace }}
        onTrace={(trace) => onView({ trace }, "push")}
        onSection={(section) => {
          onView({ section }, "push");
          scrollTo(section);
        }}
      />
      <main>
        {sections.map(({ key, title, trace, blocks }) => (
          <section key={key} id={idOf(key)} aria-label={title}>
            <h2>
              {title} {trace !== null && <span className="muted">{trace}</span>}
            </h2>
            {blocks.map((block, index) => (
              <BlockView key={index} {...block} />
            ))}
          </section>
        ))}
      </main>
    </div>
  );
}
