// Usage: node read-page.mjs URL
//
// Opens the explorer or an HTML report in Chromium, and prints what a user sees:
// {"summary": "…", "rows": [{"frame": "f (/a.py:1)", "self": 70.1, "total": 70.1}], "errors": []}
// Shares are in percent. It exits with 1, and says what the page shows, if no flame graph is drawn.

import { launchChromium, openPage, readRows } from "./chromium.mjs";

const [url, ...extra] = process.argv.slice(2);
if (!url || extra.length > 0) {
  console.error("usage: node read-page.mjs URL");
  process.exit(2);
}

function flameGraphIsDrawn() {
  const canvas = document.querySelector(".flame canvas");
  if (!(canvas instanceof HTMLCanvasElement)) return false;
  return Boolean(canvas.getContext("2d")?.getImageData(2, 2, 1, 1).data[3]);
}

const browser = await launchChromium();
const { page, errors } = await openPage(browser);
try {
  await page.goto(url);
  await page.locator(".flame, [role=alert]").first().waitFor({ timeout: 60_000 });
  if ((await page.getByRole("alert").count()) > 0) throw new Error("the page shows an error");
  await page.waitForFunction(flameGraphIsDrawn);
  const more = page.locator(".top > p button");
  while ((await more.count()) > 0) await more.click();
  const summary = await page.locator(".summary").textContent();
  console.log(JSON.stringify({ summary, rows: await readRows(page), errors }, null, 2));
} catch (error) {
  const shown = await page.innerText("body").catch(() => "nothing");
  console.error(`No flame graph: ${String(error)}\nThe page shows: ${shown}\n${errors.join("\n")}`);
  process.exitCode = 1;
} finally {
  await browser.close();
}
