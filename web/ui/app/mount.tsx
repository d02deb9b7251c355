import { Component, StrictMode, type ReactNode } from "react";
import { createRoot } from "react-dom/client";
import { Notice } from "../controls/Notice.tsx";

/** Shows an error that rendering threw, where React would leave a blank page. */
class CrashNotice extends Component<{ children: ReactNode }, { cause?: string }> {
  override state: { cause?: string } = {};

  static getDerivedStateFromError(error: unknown) {
    return { cause: String(error) };
  }

  override render() {
    if (this.state.cause === undefined) return this.props.children;
    return (
      <Notice title="This page failed" failed>
        <p>{this.state.cause}</p>
        <p>Reload it. If it fails again, report this message as a bug.</p>
      </Notice>
    );
  }
}

export function mount(page: ReactNode): void {
  const root = document.getElementById("root");
  if (!root) throw new Error("the page has no #root element");
  createRoot(root).render(
    <StrictMode>
      <CrashNotice>{page}</CrashNotice>
    </StrictMode>,
  );
}
