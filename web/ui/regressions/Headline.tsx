// What happened, what it costs, and the buttons that change its state.

import { useMutation, useQueryClient } from "@tanstack/react-query";
import { actOnRegression } from "../api/client.ts";
import type { Action, Regression, State } from "../api/regressions.ts";
import { toEditable } from "../format/time.ts";
import { Impact, Prose, StateBadge } from "./parts.tsx";
import { describeKind } from "./words.ts";

const OFFERED: Record<State, Action[]> = {
  open: ["acknowledge", "mute", "resolve"],
  acknowledged: ["mute", "resolve", "reopen"],
  muted: ["resolve", "reopen"],
  resolved: ["reopen"],
};

const LABELS: Record<Action, string> = {
  acknowledge: "Acknowledge",
  mute: "Mute",
  resolve: "Resolve",
  reopen: "Reopen",
};

export function Headline({ regression }: { regression: Regression }) {
  const { id, service, summary, state, started_at, detected_at, ended_at, resolution } = regression;
  const client = useQueryClient();
  const { mutate, isPending, error } = useMutation({
    mutationFn: (action: Action) => actOnRegression(id, action),
    onSuccess: (changed) => client.setQueryData(["regression", id], changed),
    // Someone else may have changed the state meanwhile.
    onError: () => client.invalidateQueries({ queryKey: ["regression", id] }),
    networkMode: "always",
  });
  return (
    <header className="headline panel">
      <h1>
        <Prose text={summary} />
      </h1>
      <div className="actions">
        {/* Once it has ended, its state is final. */}
        {(ended_at === null ? OFFERED[state] : []).map((action) => (
          <button
            key={action}
            className={action === "acknowledge" ? "primary" : undefined}
            disabled={isPending}
            onClick={() => mutate(action)}
          >
            {LABELS[action]}
          </button>
        ))}
      </div>
      <div className="facts">
        <span role="status" aria-label="State">
          <StateBadge regression={regression} />
        </span>
        <Impact regression={regression} />
        <span>
          <a href={`/regressions?${new URLSearchParams({ service, state: "all" })}`}>{service}</a> ·{" "}
          {describeKind(regression)}
        </span>
        <span className="muted">
          Started {toEditable(started_at)} · found {toEditable(detected_at)}
          {ended_at !== null && ` · ended ${toEditable(ended_at)}`}
          {resolution !== null && ` (${resolution})`}
        </span>
        {error && (
          <span className="error" role="alert">
            The state was not changed: {error.message}
          </span>
        )}
      </div>
    </header>
  );
}
