import { useState } from "react";

/** `navigator.clipboard` exists only on HTTPS and localhost, and a fleet's server is often neither. */
function copyBySelection(text: string): boolean {
  const fill = (event: ClipboardEvent) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  // eslint-disable-next-line @typescript-eslint/no-deprecated -- the only way on plain HTTP
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  return copied;
}

async function copy(text: string): Promise<boolean> {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return copyBySelection(text);
  }
}

export function CopyButton({ label, text }: { label: string; text: string }) {
  const [outcome, setOutcome] = useState<string>();
  const onClick = async () => {
    setOutcome((await copy(text)) ? "Copied" : "Cannot copy");
    setTimeout(() => setOutcome(undefined), 1500);
  };
  return (
    <button className="small" aria-live="polite" onClick={() => void onClick()}>
      {outcome ?? label}
    </button>
  );
}
