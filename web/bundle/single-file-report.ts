// Turns a report's bundle into the template that `src/report.rs` fills.

import { createHash } from "node:crypto";
import type { Plugin } from "vite";

function allow(source: string): string {
  return `'sha256-${createHash("sha256").update(source).digest("base64")}'`;
}

function page(script: string, style: string): string {
  const policy = `default-src 'none'; script-src ${allow(script)}; style-src ${allow(style)}; img-src data:; base-uri 'none'; form-action 'none'`;
  return `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{title}}</title>
<link rel="icon" href="data:,">
<script type="application/json" id="data">{{data}}</script>
<style>${style}</style>
</head>
<body>
<div id="root"></div>
<noscript>This report needs JavaScript.</noscript>
<script>${script}</script>
</body>
</html>
`;
}

export function singleFileReport(): Plugin {
  return {
    name: "single-file-report",
    enforce: "post",
    generateBundle(_options, bundle) {
      let script = "";
      let style = "";
      for (const [name, file] of Object.entries(bundle)) {
        if (file.type === "chunk") script += file.code;
        else if (name.endsWith(".css")) style += Buffer.from(file.source).toString();
        else this.error(`${name} cannot be inlined into the report`);
        Reflect.deleteProperty(bundle, name);
      }
      // React's source holds "<script>" in a string, which can confuse the HTML parser.
      script = script.replace(/<(?=\/?script|!--)/gi, "\\x3c");
      this.emitFile({ type: "asset", fileName: "report.html", source: page(script, style) });
    },
  };
}
