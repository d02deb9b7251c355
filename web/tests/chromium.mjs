// Finds and starts the system's Chromium, and reads a page as its user does.
// It is JavaScript so that `read-page.mjs` runs on Node 20 with no build step.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

export const GET_CHROMIUM =
  "Chromium was not found: install it (on Debian, `apt-get install chromium`), or set WARPWATCH_CHROMIUM to its path";

export function findChromium() {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const onPath = names.flatMap((name) => folders.map((folder) => join(folder, name)));
  const chosen = process.env.WARPWATCH_CHROMIUM;
  return (chosen ? [chosen] : onPath).find((path) => existsSync(path));
}

export async function launchChromium() {
  const executablePath = findChromium();
  if (!executablePath) throw new Error(GET_CHROMIUM);
  return chromium.launch({ executablePath, args: ["--disable-quic"] });
}

/**
 * Opens a page at a laptop's size, and collects its console errors and uncaught exceptions.
 * @param {import("playwright-core").Browser} browser
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
export async function openPage(browser, options) {
  const page = await browser.newPage({ viewport: { width: 1366, height: 768 }, ...options });
  /** @type {string[]} */
  const errors = [];
  page.on("console", (message) => {
    if (message.type() === "error") errors.push(message.text());
  });
  page.on("pageerror", (error) => errors.push(String(error)));
  return { page, errors };
}

/**
 * The rows of the table of frames: each frame in its folded form, and its shares in percent.
 * @param {import("playwright-core").Page} page
 */
export function readRows(page) {
  return page.locator('[aria-label="Top frames"] tbody tr').evaluateAll((rows) =>
    rows.map((row) => {
      const [self, total] = Array.from(row.querySelectorAll(".share"), ({ textContent }) =>
        parseFloat(textContent.replace(/^[<>]/, "")),
      );
      return { frame: row.querySelector("button")?.title, self, total };
    }),
  );
}
