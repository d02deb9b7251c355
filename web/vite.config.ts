import { defineConfig } from "vite";
import { singleFileReport } from "./bundle/single-file-report.ts";

const site = defineConfig({
  root: "ui",
  build: {
    outDir: "../dist/site",
    emptyOutDir: true,
    modulePreload: false,
    reportCompressedSize: false,
    // React Query's "use client" lines matter only to frameworks that render on a server.
    rolldownOptions: { checks: { moduleLevelDirective: false } },
  },
  server: { proxy: { "/api": process.env.WARPWATCH_SERVER ?? "http://127.0.0.1:7410" } },
});

/** A page of one file, from the entry point of this name. */
const singleFile = (name: string) =>
  defineConfig({
    root: "ui",
    plugins: [singleFileReport()],
    build: {
      outDir: `../dist/${name}`,
      emptyOutDir: true,
      cssCodeSplit: false,
      reportCompressedSize: false,
      rolldownOptions: { input: `ui/${name}.tsx`, output: { format: "iife" } },
    },
  });

export default defineConfig(({ mode }) =>
  mode === "report" || mode === "analysis" ? singleFile(mode) : site,
);
