import { useState } from "react";
import { signIn } from "../api/session.ts";
import { Brand } from "./Brand.tsx";

export function SignIn({ refused }: { refused: boolean }) {
  const [token, setToken] = useState("");
  return (
    <main>
      <form
        className="sign-in panel"
        onSubmit={(event) => {
          event.preventDefault();
          signIn(token);
        }}
      >
        <Brand />
        <h1>Sign in</h1>
        <p className="muted">
          Open the link that the server printed at its first start, or paste the token. If the server runs
          with <code>WARPWATCH_TOKEN</code>, use that value.
        </p>
        <label>
          Token
          <input
            type="password"
            autoComplete="current-password"
            autoFocus
            required
            value={token}
            onChange={(event) => setToken(event.target.value)}
          />
        </label>
        {refused && (
          <p className="error" role="alert">
            That token was not accepted. Check that it is this server’s.
          </p>
        )}
        <button className="primary">Sign in</button>
      </form>
    </main>
  );
}
