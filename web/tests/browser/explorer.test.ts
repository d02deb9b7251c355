// The explorer in Chromium, against the real server and ClickHouse.

import { readFile } from "node:fs/promises";
import { resolve } from "node:path";
import { gunzipSync } from "node:zlib";
import type { Browser, Page } from "playwright-core";
import { afterEach, beforeAll, beforeEach, describe, expect, test } from "vitest";
import type { Profile } from "../../ui/api/types.ts";
import { ROW_HEIGHT } from "../../ui/profile/layout.ts";
import { findChromium, GET_CHROMIUM, launchChromium, openPage, readRows } from "../chromium.mjs";
import { colourOfRow, hoverFrame, pointAt } from "./flame.ts";
import * as fed from "./profiles.ts";
import { startServer, TOKEN, type Server } from "./server.ts";

const BINARY = resolve(process.env.WARPWATCH_BIN ?? "../target/debug/warpwatch");
const TRAIN = '{service="train"}';

const skip = !findChromium() && process.env.CI !== "true";
if (skip) console.warn(`Skipping the browser tests. ${GET_CHROMIUM}.`);

let server: Server;
let browser: Browser;
let page: Page;
let errors: string[];

async function open(parameters: Record<string, string> = {}): Promise<void> {
  await page.goto(`${server.origin}/explore?${new URLSearchParams({ token: TOKEN, ...parameters })}`);
}

async function openTraining(): Promise<void> {
  await open({ query: TRAIN, ...fed.RANGE });
  await expectTotals({ [fed.MAIN]: 100, [fed.FORWARD]: 70, [fed.ADDMM]: 60, [fed.LOAD]: 30 });
}

const parameter = (name: string) => new URL(page.url()).searchParams.get(name);
const button = (name: string | RegExp) => page.getByRole("button", { name });
const picker = (name: string) => page.getByRole("combobox", { name, exact: true });
const details = () => page.getByRole("region", { name: "Selected frame" }).innerText();
const frames = async () => (await readRows(page)).map(({ frame }) => frame);

async function expectTotals(totals: Record<string, number>): Promise<void> {
  const read = async () => new Map((await readRows(page)).map(({ frame, total }) => [frame, total]));
  await expect.poll(read).toEqual(new Map(Object.entries(totals)));
}

/** The browser itself logs every request that fails. */
function expectFailedRequests(pattern: RegExp): void {
  expect(errors).toContainEqual(expect.stringMatching(pattern));
  errors = errors.filter((error) => !pattern.test(error));
}

async function download(name: string): Promise<Buffer> {
  const [file] = await Promise.all([page.waitForEvent("download"), button(name).click()]);
  return readFile(await file.path());
}

describe.skipIf(skip)("the explorer", () => {
  beforeAll(async () => {
    browser = await launchChromium();
    return () => browser.close();
  });
  beforeAll(async () => {
    server = await startServer(BINARY);
    return server.stop;
  });
  beforeAll(() => fed.feed(server));

  beforeEach(async () => {
    ({ page, errors } = await openPage(browser, {
      timezoneId: "UTC",
      deviceScaleFactor: 2,
      permissions: ["clipboard-read", "clipboard-write"],
    }));
  });
  afterEach(async () => {
    await page.close();
    expect(errors).toEqual([]);
  });

  test("a link signs in, loses its token, and stays signed in until the user signs out", async () => {
    await page.goto(`${server.origin}/?token=${TOKEN}`);
    await expect.poll(frames).toContain(fed.SERVE);
    expect(page.url()).toBe(`${server.origin}/explore`);
    await page.reload();
    await button("Sign out").click();
    await page.reload();
    await page.getByLabel("Token").waitFor();
  });

  test("a wrong token leads to the form, and the right one to the view that was asked for", async () => {
    await open({ token: "wrong", query: '{service="serve"}' });
    expect(await page.getByRole("alert").innerText()).toContain("not accepted");
    await page.getByLabel("Token").fill(TOKEN);
    await button("Sign in").click();
    await expectTotals({ [fed.SERVE]: 100 });
    expectFailedRequests(/401/);
  });

  test("the pickers change the profile and the address, and Back undoes each step", async () => {
    await open();
    await picker("Service").selectOption({ label: "train" });
    await picker("Type").selectOption({ label: "GPU launches" });
    await expectTotals({ [fed.MAIN]: 100, [`${fed.LONG_KERNEL} (gpu)`]: 75, "saxpy<float> (gpu)": 25 });
    expect(await page.locator(".summary").innerText()).toMatch(/^4,000 launches\s+as imported/);
    expect([parameter("type"), parameter("query")]).toEqual(["gpu_launches", TRAIN]);

    await page.goBack();
    await expect.poll(frames).toEqual([fed.ADDMM, fed.LOAD, fed.FORWARD, fed.MAIN]);
    await page.goBack();
    await expect.poll(frames).toContain(fed.SERVE);
    expect(await page.getByLabel("Selector").inputValue()).toBe("{}");
  });

  test("a label with one value shows as a chip, and one with more narrows the selector", async () => {
    await openTraining();
    await button("simulated: true").waitFor();
    await picker("Narrow by host").selectOption("b");
    await expectTotals({ [fed.MAIN]: 100, [fed.LOAD]: 100 });
    expect(parameter("query")).toBe('{service="train", host="b"}');
  });

  test("a typed selector applies on Enter", async () => {
    await openTraining();
    await page.getByLabel("Selector").fill('{service=~"serve|train", host!="a"}');
    await page.keyboard.press("Enter");
    await expectTotals({ [fed.MAIN]: 60, [fed.LOAD]: 60, [fed.SERVE]: 40 });
    expect(await picker("Service").locator(":checked").innerText()).toBe("As in the selector");
  });

  test("dragging on the chart picks that time, and Back restores the range", async () => {
    await openTraining();
    await pointAt(page, ".u-over", 0.61, 20);
    await page.mouse.down();
    await pointAt(page, ".u-over", 0.89, 20);
    await page.mouse.up();
    await expectTotals({ [fed.MAIN]: 100, [fed.LOAD]: 100 });
    const seconds = (name: string) => (Date.parse(parameter(name) ?? "") - fed.START) / 1000;
    expect([seconds("from"), seconds("to")]).toEqual([360, 540]);
    await page.goBack();
    await expect.poll(frames).toContain(fed.FORWARD);
  });

  test("the chart gives cores where there is data, and a gap where there is none", async () => {
    await openTraining();
    const readout = async (across: number) => {
      await pointAt(page, ".u-over", across, 20);
      return page.locator(".readout").innerText();
    };
    await expect.poll(() => readout(0.208)).toMatch(/· 7 cores$/);
    await expect.poll(() => readout(0.5)).toMatch(/· no data$/);
  });

  test("a typed range and a preset both apply", async () => {
    await openTraining();
    await button(/^Time range/).click();
    await page.getByLabel("To", { exact: true }).fill(new Date(fed.LATE).toISOString().slice(0, 16));
    await button("Apply range").click();
    await expect.poll(frames).toEqual([fed.ADDMM, fed.FORWARD, fed.MAIN]);
    await button(/^Time range/).click();
    await button("Last 6 hours").click();
    await expect.poll(frames).toContain(fed.LOAD);
    expect([parameter("from"), parameter("to")]).toEqual(["now-6h", "now"]);
  });

  test("a click zooms, the zoom survives a reload, and Back undoes it", async () => {
    await openTraining();
    await expect.poll(() => hoverFrame(page, 2, 0.9)).toMatch(/load.*\/app\/data\.py:7.*30\.0% 30 s/s);
    await page.mouse.down();
    await page.mouse.up();
    await expect.poll(() => hoverFrame(page, 2, 0.1)).toContain("load");
    await page.reload();
    await expect.poll(() => hoverFrame(page, 2, 0.2)).toContain("load");
    expect(await details()).toContain("load /app/data.py:7");
    await page.goBack();
    await expect.poll(() => hoverFrame(page, 2, 0.1)).toContain("forward");
  });

  test("the keyboard moves, zooms and searches", async () => {
    await openTraining();
    await expect.poll(() => colourOfRow(page, 1)).not.toEqual([0, 0, 0, 0]);
    await page.getByRole("application").focus();
    for (const key of ["ArrowDown", "ArrowDown", "ArrowRight", "Enter"]) await page.keyboard.press(key);
    expect(await details()).toContain("load /app/data.py:7");
    expect(parameter("zoom")).not.toBeNull();
    await page.keyboard.press("Escape");
    expect(parameter("zoom")).toBeNull();
    await page.keyboard.type("/addmm");
    await expectTotals({ [fed.ADDMM]: 60 });
  });

  test("a search counts a recursive frame once, fades the rest, and is one step back", async () => {
    await openTraining();
    const opacity = async (row: number) => (await colourOfRow(page, row))[3];
    await expect.poll(() => opacity(1)).toBeGreaterThan(180);
    await page.getByLabel("Search frames").pressSequentially("FORWARD");
    await expectTotals({ [fed.FORWARD]: 70 });
    expect(await page.getByLabel("Search result").innerText()).toBe("70.0% in 1 frame");
    expect(await opacity(1)).toBeLessThan(60);
    await page.goBack();
    await expect.poll(frames).toHaveLength(4);
  });

  test("the table sorts by the heading that is clicked", async () => {
    await openTraining();
    expect((await readRows(page)).map(({ self }) => self)).toEqual([60, 30, 10, 0]);
    await button("Total").click();
    await page.reload();
    await expect.poll(frames).toEqual([fed.MAIN, fed.FORWARD, fed.ADDMM, fed.LOAD]);
  });

  test("a name of 2,000 characters is shortened, and can be read and copied in full", async () => {
    await open({ type: "gpu_launches" });
    await page.getByText("gemm<Half, Tile<…>>(int)", { exact: true }).click();
    expect(await details()).toContain(fed.LONG_KERNEL);
    await button("Copy name").click();
    await button("Copied").waitFor();
    expect(await page.evaluate(() => navigator.clipboard.readText())).toBe(fed.LONG_KERNEL);
  });

  test("the end of a stack 1,000 deep is drawn on a dense screen", async () => {
    await open({ type: "off_cpu" });
    await page.getByText("level_999").click();
    await button("Zoom in").click();
    const rows = ((await page.locator(".flame canvas").boundingBox())?.height ?? 0) / ROW_HEIGHT;
    await expect.poll(() => hoverFrame(page, rows - 1, 0.5)).toContain("level_999");
    expect((await colourOfRow(page, rows - 1))[3]).toBeGreaterThan(180);
  });

  test("the flame graph follows the preferred colour scheme", async () => {
    await openTraining();
    const red = async () => (await colourOfRow(page, 1))[0];
    await expect.poll(red).toBeGreaterThan(120);
    await page.emulateMedia({ colorScheme: "dark" });
    await expect.poll(red).toBeLessThan(60);
  });

  test("hostile names stay text", async () => {
    await open();
    await picker("Service").selectOption({ label: fed.HOSTILE_SERVICE });
    await expectTotals({ [fed.HOSTILE_FRAME]: 100 });
    await button(`service: ${fed.HOSTILE_SERVICE}`).waitFor();
    await page.getByText(fed.HOSTILE_FRAME).click();
    expect(await details()).toContain(fed.HOSTILE_FRAME);
    await expect.poll(() => hoverFrame(page, 1, 0.5)).toContain(fed.HOSTILE_FRAME);
    expect(await page.locator("main img").count()).toBe(0);
  });

  test("exports hold the selection", async () => {
    await open({ query: '{service="serve"}' });
    expect((await download("Export folded")).toString()).toBe(`${fed.SERVE} 20000000000\n`);
    expect(gunzipSync(await download("Export pprof")).includes("/app/serve.py")).toBe(true);
  });

  test("an empty view offers the type that has data", async () => {
    await open({ query: '{service="deep"}' });
    await button("Show Off CPU").click();
    await expect.poll(frames).toContain("level_999 (/app/deep.py:1)");
  });

  test("an empty range says how to start an agent, and fills when data arrives", async () => {
    await open({ from: "now-5m" });
    await page.getByText(`warpwatch agent --server ${server.origin}`).waitFor();
    await server.ingest("cpu", '{service="late"}', Date.now() - fed.MINUTE, ["arrived 1000"]);
    await expectTotals({ arrived: 100 });
    await button("service: late").waitFor();
  });

  test.each([
    ["a malformed selector", { query: "{service=train}" }, /quotes/],
    ["a reversed range", { from: "now", to: "now-1h" }, /before|after|swap/],
  ])("%s shows the server's reason and a way out", async (_what, parameters, reason) => {
    await open(parameters);
    expect(await page.getByRole("alert").innerText()).toMatch(reason);
    await button("Reset the view").click();
    await expect.poll(frames).toContain(fed.SERVE);
    expectFailedRequests(/400/);
  });

  test("the summary and the selected frame give their 95% intervals", async () => {
    // Folded stacks have none, so the reply is given some.
    await page.route("**/api/v1/profile?*", async (route) => {
      const profile = (await (await route.fetch()).json()) as Profile;
      const ends = (times: number) => profile.nodes.total.map((total) => total * times);
      const nodes = { ...profile.nodes, low: ends(0.5), high: ends(2) };
      await route.fulfill({ json: { ...profile, low: 3900, high: 4100, nodes } });
    });
    await open({ type: "gpu_launches" });
    await page.getByText("gemm<Half, Tile<…>>(int)", { exact: true }).click();
    expect(await page.locator(".summary").innerText()).toContain("95% interval 3,900 to 4,100");
    expect(await details()).toContain("95% interval 1,500 to 6,000");
  });

  test("an unreachable server is named, and the view comes back with it", async () => {
    await openTraining();
    await page.context().setOffline(true);
    await button("Refresh").click();
    expect(await page.getByRole("alert").innerText()).toContain("Cannot reach the server");
    await page.context().setOffline(false);
    await button("Try again").click();
    await expect.poll(frames).toContain(fed.FORWARD);
    expectFailedRequests(/ERR_INTERNET_DISCONNECTED/);
  });
});
