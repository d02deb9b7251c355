// The rate around a regression, with its start marked.

import { useQuery } from "@tanstack/react-query";
import { useMemo, useState } from "react";
import { getLabels, getSeries } from "../api/client.ts";
import type { Regression } from "../api/regressions.ts";
import { navigate } from "../app/address.ts";
import { RateChart } from "../chart/RateChart.tsx";
import { TypePicker } from "../controls/SelectionBar.tsx";
import { surroundings } from "./surroundings.ts";

interface Props {
  regression: Regression;
  /** The profile type that is drawn. */
  type: string;
  onType: (type: string) => void;
}

export function Timeline({ regression, type, onType }: Props) {
  const [now] = useState(Date.now);
  const side = surroundings(regression, now);
  const selection = { ...side, type };
  const series = useQuery({
    queryKey: ["series", selection],
    queryFn: ({ signal }) => getSeries(selection, signal),
  });
  const labels = useQuery({ queryKey: ["labels", side], queryFn: ({ signal }) => getLabels(side, signal) });
  const { started_at, ended_at } = regression;
  const marks = useMemo(() => {
    const started = { time: Date.parse(started_at), label: "Started" };
    return ended_at === null ? [started] : [started, { time: Date.parse(ended_at), label: "Ended" }];
  }, [started_at, ended_at]);

  if (series.error) return <p className="error">The chart cannot be shown: {series.error.message}</p>;
  if (!series.data) return null;
  return (
    <RateChart
      series={series.data}
      marks={marks}
      dragTo="explore a range"
      onRange={(range) => navigate(`/explore?${new URLSearchParams({ ...selection, ...range })}`)}
    >
      <TypePicker
        selection={selection}
        typesWithData={labels.data?.types}
        onChange={(changes) => onType(changes.type ?? type)}
      />
      <code>{side.query}</code>
      {series.data.series.length === 0 && <span className="warning">no data</span>}
    </RateChart>
  );
}
