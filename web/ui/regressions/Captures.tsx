// The dumps and bursts that the server took for a regression.

import { useMutation } from "@tanstack/react-query";
import { getTraceReport } from "../api/client.ts";
import type { AttachedTrace, Capture, DumpGroup } from "../api/regressions.ts";
import { download } from "../controls/download.ts";
import { formatLocal } from "../format/time.ts";
import { Prose } from "./parts.tsx";

function Group({ group: { standing, who, place, threads } }: { group: DumpGroup }) {
  const isOdd = standing === "odd";
  return (
    <details open={isOdd}>
      <summary>
        {isOdd && <b className="error">Odd one out: </b>}
        <b>{who}</b>: <Prose text={place} />
      </summary>
      {threads.map(({ name, state, holds_gil, frames }, index) => (
        <figure key={index}>
          <figcaption className="muted">
            Thread {name}: {state}
            {holds_gil && ", holds the GIL"}. The most recent call is first.
          </figcaption>
          <pre tabIndex={0}>{[...frames].reverse().join("\n")}</pre>
        </figure>
      ))}
    </details>
  );
}

function Trace({ trace: { id, who, first_finding } }: { trace: AttachedTrace }) {
  const { mutate, isPending, error } = useMutation({
    mutationFn: async () => download(await getTraceReport(id), `warpwatch-burst-${id}.html`),
    networkMode: "always",
  });
  return (
    <p>
      <b>{who}</b>: <Prose text={first_finding ?? "no finding"} />{" "}
      <button className="small" disabled={isPending} onClick={() => mutate()}>
        Save the report
      </button>{" "}
      {error && (
        <span className="error" role="alert">
          {error.message}
        </span>
      )}
    </p>
  );
}

export function Captures({ captures }: { captures: Capture[] }) {
  return captures.map(({ id, kind, time, state, message, groups, traces }) => {
    const title = kind === "dump" ? "Stack dump" : "Burst";
    return (
      <section key={id} className="card capture panel" aria-label={title}>
        <h2>
          {title} at {formatLocal(Date.parse(time))}
        </h2>
        {groups.map((group) => (
          <Group key={group.id} group={group} />
        ))}
        {traces.map((trace, index) => (
          <Trace key={index} trace={trace} />
        ))}
        <p className={state === "done" ? "muted" : "warning"}>
          {message} All of it is at <code>/api/v1/captures/{id}</code>.
        </p>
      </section>
    );
  });
}
