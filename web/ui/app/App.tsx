// The frame around every page: sign-in, the header, and which page the address names.

import type { ComponentType } from "react";
import { signOut, useSession } from "../api/session.ts";
import { Notice } from "../controls/Notice.tsx";
import { Explorer } from "../explore/Explorer.tsx";
import { useAddress } from "./address.ts";
import { Brand } from "./Brand.tsx";
import { SignIn } from "./SignIn.tsx";

const PAGES: { path: string; title: string; Page: ComponentType }[] = [
  { path: "/explore", title: "Explore", Page: Explorer },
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

  const Page = PAGES.find(({ path }) => path === pathname)?.Page ?? NotFound;
  return (
    <>
      <header className="masthead">
        <Brand />
        <nav aria-label="Pages">
          {PAGES.map(({ path, title }) => (
            <a key={path} href={path} aria-current={path === pathname ? "page" : undefined}>
              {title}
            </a>
          ))}
        </nav>
        <button className="quiet" onClick={signOut}>
          Sign out
        </button>
      </header>
      <Page />
    </>
  );
}
