// The report on traces in Chromium, as `warpwatch analyze` writes it.

import { execFile } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import type { Browser, Page } from "playwright-core";
import { afterEach, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { findChromium, GET_CHROMIUM, launchChromium, openPage, readRows } from "../chromium.mjs";
import { hoverFrame, pointAt } from "./flame.ts";
import { GEMM, HOSTILE, madeTrace, SMALL_KERNELS } from "./traces.ts";

const BINARY = resolve(process.env.WARPWATCH_BIN ?? "../target/debug/warpwatch");

const skip = !findChromium() && process.env.CI !== "true";
if (skip) console.warn(`Skipping the browser tests. ${GET_CHROMIUM}.`);

let browser: Browser;
let address: string;
let page: Page;
let errors: string[];
let requests: string[];

const table = () => page.getByRole("table", { name: /^Kernels/ }).first();
const panel = () => page.locator(".data-table", { has: table() }).first();
const kernels = () => table().locator("tbody td:first-child").allInnerTexts();

/** How many pixels of a canvas have a strong colour, which axes and their grid lack. */
function colouredPixels(selector: string): Promise<number> {
  return page
    .locator(selector)
    .first()
    .evaluate((canvas: HTMLCanvasElement) => {
      const data = canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data ?? [];
      let count = 0;
      for (let at = 0; at < data.length; at += 4) {
        if (Math.abs((data[at] ?? 0) - (data[at + 2] ?? 0)) > 60) count++;
      }
      return count;
    });
}

describe.skipIf(skip)("the report on traces", () => {
  beforeAll(async () => {
    browser = await launchChromium();
    return () => browser.close();
  });
  beforeAll(async () => {
    const folder = await mkdtemp(join(tmpdir(), "warpwatch-analysis-"));
    for (const rank of [0, 1]) await writeFile(join(folder, `rank${rank}.json`), madeTrace(rank));
    const file = join(folder, "report.html");
    await promisify(execFile)(BINARY, ["analyze", folder, "--format", "html", "-o", file]);
    address = pathToFileURL(file).href;
    return () => rm(folder, { recursive: true });
  });

  beforeEach(async () => {
    ({ page, errors } = await openPage(browser, { offline: true }));
    requests = [];
    page.on("request", (request) => requests.push(request.url()));
    await page.goto(address);
  });
  afterEach(async () => {
    await page.close();
    expect(errors).toEqual([]);
    expect(requests.filter((url) => !url.startsWith(address))).toEqual([]);
  });

  test("it leads with a finding that has a cost, a fix and evidence", async () => {
    const first = page.getByRole("list", { name: "Findings" }).first().getByRole("listitem").first();
    expect(await first.innerText()).toMatch(/Fix[^]*Evidence[^]*detokenize[^]*\d ms\s+[\d.]+% of the trace/);
    expect((await first.boundingBox())?.y).toBeLessThan(200);
  });

  test("the charts and the flame graph draw, and answer the pointer", async () => {
    for (const canvas of [".lines canvas", ".heat-map canvas", ".flame canvas"]) {
      await expect.poll(() => colouredPixels(canvas), { message: canvas }).toBeGreaterThan(30);
    }
    expect((await page.locator(".bars .stack span").first().boundingBox())?.width).toBeGreaterThan(50);
    await pointAt(page, ".heat-map canvas", 0.5, 10);
    await expect.poll(() => page.locator(".heat-map .readout").innerText()).toMatch(/ · 300 µs$/);
    await expect.poll(() => hoverFrame(page, 1, 0.5)).toContain("forward");
    // 300 µs of 300 + 100 + (1 + … + 16).
    expect((await readRows(page))[0]?.self).toBe(56);
  });

  test("a table shows all its rows, sorts and filters, and keeps its filter for another rank", async () => {
    await expect.poll(kernels).toHaveLength(15);
    await panel().getByRole("button", { name: "Show all" }).click();
    await expect.poll(kernels).toHaveLength(SMALL_KERNELS + 2);
    await table().getByRole("button", { name: "Time", exact: true }).dblclick();
    await expect.poll(async () => (await kernels())[0]).toBe("small_0");

    await panel().getByRole("searchbox").fill("XMMA");
    await expect.poll(kernels).toEqual([GEMM]);
    expect(await table().innerText()).toMatch(/\s6 ms/);
    await page.getByRole("combobox", { name: "Trace" }).selectOption({ index: 1 });
    await expect.poll(() => table().innerText()).toMatch(/\s12 ms/);
    expect(await kernels()).toEqual([GEMM]);
    await page.reload();
    await expect.poll(() => table().innerText()).toMatch(/\s12 ms/);
  });

  test("a hostile name stays text", async () => {
    await page.getByText("onerror").first().waitFor({ state: "attached" });
    expect((await readRows(page)).map(({ frame }) => frame).join()).toContain(HOSTILE);
    expect(await page.locator("main :is(img, script)").count()).toBe(0);
    expect(await page.title()).not.toBe("run");
  });
});
