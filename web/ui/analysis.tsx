// The entry point of the single-file report on traces. Its view lives in the fragment.

import "./app/base.css";
import { parseDocument, tracesOf, type Document } from "./analysis/document.ts";
import { DocumentView } from "./analysis/DocumentView.tsx";
import { amend, navigate, useAddress } from "./app/address.ts";
import { Brand } from "./app/Brand.tsx";
import { mount } from "./app/mount.tsx";

function Analysis({ report }: { report: Document }) {
  const parameters = new URLSearchParams(useAddress().hash.slice(1));
  const traces = tracesOf(report);
  const trace = traces.find((name) => name === parameters.get("trace")) ?? traces[0];
  return (
    <>
      <header className="masthead">
        <Brand />
        <h1 title={document.title}>{document.title}</h1>
      </header>
      <DocumentView
        report={report}
        view={{ trace, section: parameters.get("section") ?? "" }}
        onView={(changes, step) => navigate(`#${amend(parameters, changes)}`, step)}
      />
    </>
  );
}

mount(<Analysis report={parseDocument(document.getElementById("data")?.textContent ?? "")} />);
