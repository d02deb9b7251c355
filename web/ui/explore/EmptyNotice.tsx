// Says why a selection has no profile, and offers the nearest one that has.

import type { Labels, Profile, Selection } from "../api/types.ts";
import { Notice } from "../controls/Notice.tsx";
import { profileType } from "../format/profile-types.ts";
import { DEFAULT_SELECTION } from "./selection.ts";

const WIDE_RANGE = { from: "now-7d", to: "now" };

interface Props {
  selection: Selection;
  profile: Profile;
  labels: Labels | undefined;
  everything: Labels | undefined;
  waiting: boolean;
  onChange: (changes: Partial<Selection>) => void;
}

function explain({ selection, profile, labels, everything }: Props) {
  const { title } = profileType(selection.type);
  if (profile.coverage && profile.coverage.observed_ns > 0) {
    return {
      title: `${title}: nothing was seen`,
      cause: "These processes were watched, and did none of this.",
    };
  }
  if (labels?.types.length) {
    return { title: `${title}: no data`, cause: "This selection has profiles of other types only." };
  }
  if (everything?.types.length) {
    return { title: "Nothing matches this selector", cause: "Other processes have profiles in this range." };
  }
  return {
    title: "No profiles in this range",
    cause: (
      <>
        Profiles arrive about 10 seconds after an agent starts. If none runs yet, start one on a node, with
        this server’s token:
        <br />
        <code>sudo WARPWATCH_TOKEN=… warpwatch agent --server {location.origin}</code>
      </>
    ),
  };
}

export function EmptyNotice(props: Props) {
  const { selection, labels, waiting, onChange } = props;
  const { title, cause } = explain(props);
  const offer = (text: string, changes: Partial<Selection>) => (
    <button key={text} onClick={() => onChange(changes)}>
      {text}
    </button>
  );
  return (
    <Notice title={title}>
      <p>{cause}</p>
      <div className="actions">
        {labels?.types
          .filter((type) => type !== selection.type)
          .map((type) => offer(`Show ${profileType(type).title}`, { type }))}
        {selection.query !== DEFAULT_SELECTION.query &&
          offer("Show all services", { query: DEFAULT_SELECTION.query })}
        {selection.from !== WIDE_RANGE.from && offer("Show the last 7 days", WIDE_RANGE)}
      </div>
      {waiting && <p className="muted">Checking for new data every few seconds.</p>}
    </Notice>
  );
}
