import { ApiError } from "../api/client.ts";
import { navigate } from "../app/address.ts";
import { Notice } from "../controls/Notice.tsx";

export function ErrorNotice({ error, onRetry }: { error: Error; onRetry: () => void }) {
  const known = error instanceof ApiError ? error : undefined;
  return (
    <Notice title={known?.title ?? "Cannot read the server’s reply"} failed>
      <p>{error.message}</p>
      {known?.status === 400 ? (
        <>
          <p className="muted">Correct it in the controls above, or start again.</p>
          <button onClick={() => navigate(location.pathname)}>Reset the view</button>
        </>
      ) : (
        <button onClick={onRetry}>Try again</button>
      )}
    </Notice>
  );
}
