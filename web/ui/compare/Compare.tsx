// Compares any two selections. The address holds the parameters of `/api/v1/diff`.

import { useMutation, useQuery } from "@tanstack/react-query";
import { useEffect } from "react";
import { explainDiff, getLabels } from "../api/client.ts";
import type { Comparison } from "../api/diff.ts";
import type { Selection } from "../api/types.ts";
import { amend, navigate, useAddress, type Step } from "../app/address.ts";
import { SelectionBar } from "../controls/SelectionBar.tsx";
import { DiffPanel } from "../diff/DiffPanel.tsx";
import { useDiff, usualNormalize } from "../diff/use-diff.ts";
import { readSelection } from "../explore/selection.ts";
import { profileType } from "../format/profile-types.ts";
import { readView } from "../profile/view.ts";
import { ModelCard } from "../regressions/ModelCard.tsx";
import "./compare.css";

export function Compare() {
  const { searchParams } = useAddress();
  const [current, view] = [readSelection(searchParams), readView(searchParams)];
  const read = (name: keyof Comparison) => searchParams.get(name) ?? "";
  const comparison: Comparison = {
    ...current,
    baseline_query: read("baseline_query"),
    baseline_from: read("baseline_from"),
    baseline_to: read("baseline_to"),
    normalize: read("normalize") || usualNormalize(current.type),
    by: read("by"),
  };
  const loaded = useDiff(comparison, view.sort);
  const { diff } = loaded;
  const baseline: Selection = {
    type: current.type,
    query: comparison.baseline_query || current.query,
    from: comparison.baseline_from || (diff?.baseline.from ?? current.from),
    to: comparison.baseline_to || (diff?.baseline.to ?? current.to),
  };
  const range = { from: current.from, to: current.to };
  const everything = useQuery({
    queryKey: ["labels", range],
    queryFn: ({ signal }) => getLabels(range, signal),
  });
  const asked = useMutation({ mutationFn: explainDiff, networkMode: "always" });

  useEffect(() => {
    document.title = `Compare ${profileType(current.type).title} ${current.query} · Warpwatch`;
  }, [current.type, current.query]);

  const change = (changes: Record<string, string>, step?: Step) =>
    navigate(`?${amend(searchParams, changes)}`, step);
  const changeBaseline = (changes: Partial<Selection>) =>
    change(Object.fromEntries(Object.entries(changes).map(([name, value]) => [`baseline_${name}`, value])));
  const bar = {
    services: everything.data?.labels.service ?? [],
    typesWithData: everything.data?.types,
    onRefresh: loaded.refresh,
  };

  return (
    <main aria-busy={loaded.busy}>
      <h1 className="visually-hidden">Compare profiles</h1>
      <section className="side-picker" aria-label="Baseline">
        <h2>Baseline</h2>
        <SelectionBar {...bar} secondary selection={baseline} onChange={changeBaseline} />
      </section>
      <section className="side-picker" aria-label="Current">
        <h2>Current</h2>
        <SelectionBar
          {...bar}
          selection={current}
          onChange={(changes) => change({ ...changes, ...(changes.type && { zoom: "" }) })}
        />
      </section>
      {/* An answer holds only for the diff that it was asked about. */}
      {diff && asked.variables === diff && (
        <ModelCard
          status={{
            state: asked.isPending ? "pending" : asked.isError ? "failed" : "done",
            error: asked.error?.message ?? null,
            explanation: asked.data ?? null,
          }}
        />
      )}
      <DiffPanel {...{ comparison, loaded, view }} onChange={change}>
        {diff?.note === null && (
          <button
            title="Sends this diff to the server’s language model"
            disabled={asked.isPending || loaded.stale}
            onClick={() => asked.mutate(diff)}
          >
            Explain
          </button>
        )}
      </DiffPanel>
    </main>
  );
}
