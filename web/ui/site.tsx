// The entry point of the site that the server serves.

import "./app/base.css";
import { keepPreviousData, QueryClient, QueryClientProvider } from "@tanstack/react-query";
import { onSessionChange, signIn } from "./api/session.ts";
import { navigate } from "./app/address.ts";
import { App } from "./app/App.tsx";
import { mount } from "./app/mount.tsx";

const address = new URL(location.href);
const token = address.searchParams.get("token");
if (token !== null) {
  signIn(token);
  address.searchParams.delete("token");
}
if (address.pathname === "/") address.pathname = "/explore";
navigate(address, "replace");

const queries = new QueryClient({
  defaultOptions: {
    queries: {
      placeholderData: keepPreviousData,
      // The server is often on this machine, so the browser being offline says nothing.
      networkMode: "always",
      // A view changes only when the user asks, and a failure shows at once.
      refetchOnWindowFocus: false,
      refetchOnReconnect: false,
      retry: false,
      // Profiles run to megabytes: comparing them or keeping them for long costs more than it saves.
      structuralSharing: false,
      gcTime: 60_000,
    },
  },
});
onSessionChange(() => queries.clear());

mount(
  <QueryClientProvider client={queries}>
    <App />
  </QueryClientProvider>,
);
