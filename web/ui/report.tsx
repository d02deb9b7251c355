// The entry point of the single-file report. Its view lives in the fragment, which `file://` allows.

import "./app/base.css";
import type { Profile } from "./api/types.ts";
import { amend, navigate, useAddress } from "./app/address.ts";
import { Brand } from "./app/Brand.tsx";
import { mount } from "./app/mount.tsx";
import { Notice } from "./controls/Notice.tsx";
import { describeRange } from "./format/time.ts";
import { ProfileView } from "./profile/ProfileView.tsx";
import { Summary } from "./profile/Summary.tsx";
import { readView } from "./profile/view.ts";

function Report({ profile }: { profile: Profile }) {
  const parameters = new URLSearchParams(useAddress().hash.slice(1));
  return (
    <>
      <header className="masthead">
        <Brand />
        <h1 title={document.title}>{document.title}</h1>
        <span className="muted">{describeRange(profile)}</span>
      </header>
      <main>
        {profile.total === 0 ? (
          <Notice title="This profile is empty">
            <p>Nothing of this type happened during the recording. Record for longer, or another type.</p>
          </Notice>
        ) : (
          <>
            <Summary profile={profile} />
            <ProfileView
              profile={profile}
              view={readView(parameters)}
              onView={(changes, step) => navigate(`#${amend(parameters, changes)}`, step)}
            />
          </>
        )}
      </main>
    </>
  );
}

mount(<Report profile={JSON.parse(document.getElementById("data")?.textContent ?? "") as Profile} />);
