import type { ReactNode } from "react";

interface Props {
  title: string;
  failed?: boolean;
  children?: ReactNode;
}

/** Takes the place of content that is missing, and says what to do next. */
export function Notice({ title, failed = false, children }: Props) {
  return (
    <section className="notice panel" role={failed ? "alert" : "status"}>
      <h2 className={failed ? "error" : undefined}>{title}</h2>
      {children}
    </section>
  );
}
