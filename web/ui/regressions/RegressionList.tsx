// Every regression, costliest first, as the server orders them.

import { useQuery } from "@tanstack/react-query";
import { useEffect } from "react";
import { getRegressions } from "../api/client.ts";
import type { Regression } from "../api/regressions.ts";
import { amend, navigate, useAddress } from "../app/address.ts";
import { Notice } from "../controls/Notice.tsx";
import "../controls/selection.css";
import { ErrorNotice } from "../explore/ErrorNotice.tsx";
import { toEditable } from "../format/time.ts";
import { Impact, Prose, StateBadge } from "./parts.tsx";
import "./regressions.css";
import { describeKind, STATES } from "./words.ts";

const POLL_MS = 30_000;
const FILTERS = new Map([["", "Unresolved"], ...Object.entries(STATES), ["all", "All"]]);

function passes({ state }: Regression, filter: string): boolean {
  return filter === "" ? state !== "resolved" : filter === "all" || filter === state;
}

function Row({ regression }: { regression: Regression }) {
  return (
    <tr>
      <td>
        <StateBadge regression={regression} />
      </td>
      <th scope="row">
        <a href={`/regressions/${encodeURIComponent(regression.id)}`}>
          <Prose text={regression.summary} />
        </a>
        <p className="muted">
          {regression.service} · {describeKind(regression)}
        </p>
      </th>
      <td>
        <Impact regression={regression} />
      </td>
      <td>{toEditable(regression.started_at)}</td>
    </tr>
  );
}

function NoneFound() {
  return (
    <Notice title="No regressions have been found">
      <p>
        The server looks for them in every service that sends profiles, with no set-up. A change is listed
        here once it has lasted, so a new service needs some history first.
      </p>
      <p>
        To look through older data, run{" "}
        <code>warpwatch detect {"'{service=\"…\"}'"} --from now-1d --to now</code>
      </p>
      <div className="actions">
        <a href="/explore">See what is recorded</a> · <a href="/compare">Compare two ranges yourself</a>
      </div>
    </Notice>
  );
}

export function RegressionList() {
  const { searchParams } = useAddress();
  const asked = searchParams.get("state") ?? "";
  const [filter, service] = [FILTERS.has(asked) ? asked : "", searchParams.get("service") ?? ""];
  const { data, error, isPending, refetch } = useQuery({
    queryKey: ["regressions"],
    queryFn: ({ signal }) => getRegressions(signal),
    refetchInterval: POLL_MS,
  });
  useEffect(() => {
    document.title = "Regressions · Warpwatch";
  }, []);

  const change = (changes: Record<string, string>) => navigate(`?${amend(searchParams, changes)}`);
  const all = data ?? [];
  const services = [...new Set(["", service, ...all.map((one) => one.service)])].sort();
  const ofService = all.filter((one) => service === "" || one.service === service);
  const shown = ofService.filter((one) => passes(one, filter));

  const content = () => {
    if (error) return <ErrorNotice error={error} onRetry={() => void refetch()} />;
    if (!data) return <Notice title="Loading the regressions…" />;
    if (data.length === 0) return <NoneFound />;
    if (shown.length === 0) {
      const state = filter === "all" ? "" : `${FILTERS.get(filter)?.toLowerCase() ?? ""} `;
      return (
        <Notice title={`No ${state}regressions${service === "" ? "" : ` in ${service}`}`}>
          <button onClick={() => change({ state: "all", service: "" })}>Show all {data.length}</button>
        </Notice>
      );
    }
    return (
      <table className="regressions panel" aria-label="Regressions">
        <thead>
          <tr>
            <th scope="col">State</th>
            <th scope="col">What happened</th>
            <th scope="col" aria-sort="descending">
              Cost
            </th>
            <th scope="col">Started</th>
          </tr>
        </thead>
        <tbody>
          {shown.map((regression) => (
            <Row key={regression.id} regression={regression} />
          ))}
        </tbody>
      </table>
    );
  };

  return (
    <main aria-busy={isPending}>
      <h1 className="visually-hidden">Regressions</h1>
      <div className="filters">
        <label className="field">
          <span>Service</span>
          <select
            aria-label="Service"
            value={service}
            onChange={({ target }) => change({ service: target.value })}
          >
            {services.map((name) => (
              <option key={name} value={name}>
                {name || "All services"}
              </option>
            ))}
          </select>
        </label>
        <div className="actions" role="group" aria-label="State">
          {[...FILTERS].map(([state, label]) => (
            <button key={state} aria-pressed={state === filter} onClick={() => change({ state })}>
              {label}{" "}
              {data && <span className="muted">{ofService.filter((one) => passes(one, state)).length}</span>}
            </button>
          ))}
        </div>
      </div>
      {content()}
    </main>
  );
}
