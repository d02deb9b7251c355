// Usage: node engine.mjs FOLDER
//
// Runs the WebAssembly trace processor in FOLDER, a release of Perfetto's UI, with its RPC protocol
// on standard input and output. It is written for a browser's worker, so this plays that worker.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { runInNewContext } from "node:vm";

const bundle = pathToFileURL(`${process.argv[2]}/engine_bundle.js`);

class XMLHttpRequest {
  open(_method, url) {
    this.file = new URL(url, bundle);
  }
  send() {
    this.response = readFileSync(this.file);
  }
}

const worker = {
  WorkerGlobalScope: class {},
  XMLHttpRequest,
  TextDecoder,
  crypto,
  performance,
  setTimeout,
  clearTimeout,
  console: new console.Console(process.stderr),
  location: bundle,
};
worker.self = worker;
runInNewContext(readFileSync(bundle, "utf8"), worker);

const port = { postMessage: (reply) => process.stdout.write(reply) };
worker.onmessage({ data: port });
// The engine finishes starting in a later task.
await new Promise(setImmediate);
const Bytes = runInNewContext("Uint8Array", worker);
for await (const request of process.stdin) port.onmessage({ data: new Bytes(request) });
