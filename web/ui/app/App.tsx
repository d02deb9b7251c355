// The frame around every page: sign-in, the header, and which page the address names.

import type { ComponentType } from "react";
import { signOut, useSession } from "../api/session.ts";
import { Compare } from "../compare/Compare.tsx";
import { Notice } from "../controls/Notice.tsx";
import { Explorer } from "../explore/Explorer.tsx";
import { RegressionList } from "../regressions/RegressionList.tsx";
import { RegressionPage } from "../regressions/RegressionPage.tsx";
import { useAddress } from "./address.ts";
import { Brand } from "./Brand.tsx";
import { SignIn } from "./SignIn.tsx";

interface Section {
  path: string;
  title: string;
  Page: ComponentType;
  /** The page at `PATH/ID`. */
  Item?: ComponentType<{ id: string }>;
}

const PAGES: Section[] = [
  { path: "/explore", title: "Explore", Page: Explorer },
  { path: "/compare", title: "Compare", Page: Compare },
  { path: "/regressions", title: "Regressions", Page: RegressionList, Item: RegressionPage },
];

function NotFound() {
  return (
    <main>
      <Notice title="There is no such page">
        <a href="/explore">Go to the explorer</a>
      </Notice>
    </main>
  );
}

export function App() {
  const session = useSession();
  const { pathname } = useAddress();
  if (session.token === null) return <SignIn refused={session.refused} />;

  const [, section, id = ""] = /^(\/[^/]+)(?:\/([^/]+))?\/?$/.exec(pathname) ?? [];
  const { Page = NotFound, Item = NotFound } = PAGES.find(({ path }) => path === section) ?? {};
  return (
    <>
      <header className="masthead">
        <Brand />
        <nav aria-label="Pages">
          {PAGES.map(({ path, title }) => (
            <a key={path} href={path} aria-current={path === section ? "page" : undefined}>
              {title}
            </a>
          ))}
        </nav>
        <button className="quiet" onClick={signOut}>
          Sign out
        </button>
      </header>
      {id === "" ? <Page /> : <Item key={id} id={id} />}
    </>
  );
}
