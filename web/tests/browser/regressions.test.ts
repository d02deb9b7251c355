// The pages of regressions and comparisons in Chromium, against the real server and ClickHouse.

import { resolve } from "node:path";
import type { Browser, Page } from "playwright-core";
import { afterEach, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { findChromium, launchChromium, openPage, readRows } from "../chromium.mjs";
import { colourOfRow, hoverFrame } from "./flame.ts";
import * as fed from "./incidents.ts";
import { HOSTILE_FRAME } from "./profiles.ts";
import { startServer, TOKEN, type Server } from "./server.ts";

const BINARY = resolve(process.env.WARPWATCH_BIN ?? "../target/debug/warpwatch");
const SYNC = `/regressions/${fed.SYNC.id}`;

let server: Server;
let browser: Browser;
let page: Page;
let errors: string[];

async function open(path: string, parameters: Record<string, string> = {}): Promise<void> {
  await page.goto(`${server.origin}${path}?${new URLSearchParams({ token: TOKEN, ...parameters })}`);
}

const parameter = (name: string) => new URL(page.url()).searchParams.get(name);
const button = (name: string | RegExp) => page.getByRole("button", { name });
const region = (name: string | RegExp) => page.getByRole("region", { name }).innerText();
const picker = (name: string) => page.getByRole("combobox", { name, exact: true });
const state = () => page.getByRole("status", { name: "State" }).innerText();
const listed = () =>
  page
    .locator(".regressions tbody a")
    .evaluateAll((links) => links.map((link) => link.getAttribute("href")?.slice(-2)));

/** Each row of the table of changes, as its frame and its change. */
function changes(): Promise<string[]> {
  return page
    .locator('[aria-label="Changed frames"] tbody tr')
    .evaluateAll((rows) =>
      rows.map(
        (row) => `${row.querySelector("button")?.title ?? ""} ${row.querySelector("b")?.textContent ?? ""}`,
      ),
    );
}

/** The browser itself logs every request that fails. */
function expectFailedRequests(): void {
  expect(errors).toContainEqual(expect.stringContaining("Failed to load"));
  errors = errors.filter((error) => !error.includes("Failed to load"));
}

describe.skipIf(!findChromium() && process.env.CI !== "true")("regressions", () => {
  beforeAll(async () => {
    browser = await launchChromium();
    return () => browser.close();
  });
  beforeAll(async () => {
    server = await startServer(BINARY, ["--detect-schedule", "off"]);
    return server.stop;
  });
  beforeEach(async () => {
    ({ page, errors } = await openPage(browser, { timezoneId: "UTC" }));
  });
  afterEach(async () => {
    await page.close();
    expect(errors).toEqual([]);
  });

  test("an empty list says what will fill it, and a wrong link says so", async () => {
    await open("/regressions");
    await page.getByText("No regressions have been found").waitFor();
    await open(SYNC);
    await page.getByText("There is no such regression").waitFor();
    expectFailedRequests();
  });

  describe("once stored", () => {
    beforeAll(async () => {
      await fed.feedProfiles(server);
      await fed.feedRegressions(server);
    });

    test("the list is costliest first, and its filters are in the address", async () => {
      await open("/regressions");
      await expect.poll(listed).toEqual(["b2", "a1"]);
      await button(/^All/).click();
      await picker("Service").selectOption("train");
      await page.reload();
      await expect.poll(listed).toEqual(["a1", "c3"]);
      await button(/^Muted/).click();
      await page.getByText("No muted regressions in train").waitFor();
      await page.goBack();
      await page.getByRole("link", { name: /18% slower/ }).click();
      await expect.poll(state).toBe("Open");
    });

    test("an alert's link leads through sign-in to the cause and its evidence", async () => {
      await page.goto(`${server.origin}${SYNC}`);
      await page.getByLabel("Token").fill(TOKEN);
      await button("Sign in").click();
      expect(await page.locator(".headline").innerText()).toMatch(/18% slower.*≈ 58\.6 GPU-hours a day/s);
      expect(await region("Causes")).toMatch(/log_metrics.*Explains 97%\s+0% → 18%/s);
      expect(await region("Evidence")).toMatch(/version: 40 → 41.*once in every step/s);
      await expect
        .poll(changes)
        .toEqual([
          `${fed.LOG} +180 ms/s`,
          `${fed.ITEM} +180 ms/s`,
          "main (/41/trainer.py:10) +81 ms/s",
          `${fed.STEP} −100 ms/s`,
        ]);
      expect(await region("Selected frame")).toMatch(/log_metrics.*Baseline 0\s+Current 180 ms\/s/s);
      await button("Show 1 change within sampling error").click();
      expect(await changes()).toContain(`${fed.LOAD} +1 ms/s`);
    });

    test("a dump shows the odd rank's stack, and a burst its finding", async () => {
      await open(`/regressions/${fed.ENDED.id}`);
      const dump = await region("Stack dump");
      expect(dump).toMatch(/Odd one out: rank 4.*7 ranks/s);
      expect(dump).toContain(`${HOSTILE_FRAME}\nmain`);
      expect(dump).not.toContain(`${fed.LOG}\nmain`);
      await button("Save the report").click();
      await expect.poll(() => region("Burst")).toMatch(/rank 0: The GPU is idle.*no such trace/s);
      expectFailedRequests();
    });

    test("the chart holds both versions, with the start marked", async () => {
      await open(SYNC);
      const mark = await page.getByText("Started", { exact: true }).boundingBox();
      const plot = await page.locator(".u-over").boundingBox();
      // It runs from a minute before the start to 100 s after.
      expect(((mark?.x ?? 0) - (plot?.x ?? 0)) / (plot?.width ?? 0)).toBeCloseTo(60 / 160, 2);
      expect(await region("Rate over time")).toContain('{service="train"}');
    });

    test("growth is orange, a fall is blue and noise is grey, in both themes", async () => {
      await open(SYNC);
      const warmth = async (frame: string) => {
        await page.getByRole("table").getByTitle(frame).click();
        await button("Zoom in").click();
        await expect.poll(() => hoverFrame(page, 2, 0.5)).toContain(frame.split(" ")[0]);
        const [red = 0, , blue = 0] = await colourOfRow(page, 2);
        await page.goBack();
        return Math.abs(red - blue) < 30 ? "grey" : red > blue ? "orange" : "blue";
      };
      await button(/within sampling error/).click();
      for (const colorScheme of ["light", "dark"] as const) {
        await page.emulateMedia({ colorScheme });
        const seen = [await warmth(fed.LOG), await warmth(fed.STEP), await warmth(fed.LOAD)];
        expect(seen).toEqual(["orange", "blue", "grey"]);
      }
    });

    test("a cause zooms or searches the graph, and the view survives a reload", async () => {
      await open(SYNC);
      await page.locator("button.cause").click();
      await page.reload();
      await expect.poll(() => hoverFrame(page, 2, 0.02)).toContain("log_metrics");
      await button("Find all").click();
      await expect.poll(changes).toEqual([`${fed.LOG} +180 ms/s`]);
      await picker("Compare").selectOption("Shares");
      await expect.poll(changes).toEqual([`${fed.LOG} +37.4%`]);
      expect([parameter("zoom"), parameter("normalize")]).toEqual([null, "total"]);
    });

    test("the buttons change the stored state", async () => {
      await open(SYNC);
      for (const [action, result] of Object.entries({
        Acknowledge: "Acknowledged",
        Mute: "Muted",
        Resolve: "Resolved",
      })) {
        await button(action).click();
        await expect.poll(state).toBe(result);
      }
      await page.reload();
      await expect.poll(state).toBe("Resolved");
      await button("Reopen").click();
      await expect.poll(state).toBe("Open");
    });

    test("a model's words are marked as such, with the claims that were dropped", async () => {
      await open(SYNC);
      await page.getByText("1 claim dropped").click();
      expect(await region(/model’s explanation/)).toMatch(
        /^Written by a language model.*Log less often.*test-model.*save_all is not in the evidence/s,
      );
    });

    test("one that has ended has no buttons, and a side with no data is not drawn as zero", async () => {
      await open(`/regressions/${fed.ENDED.id}`);
      await page.getByText("There is no gpu_wait data on the baseline side").waitFor();
      expect(await page.locator(".headline").innerText()).toContain("the cost has returned");
      expect(await page.locator(".headline button, .flame").count()).toBe(0);
    });

    test("one with no baseline shows a plain flame graph, and hostile names stay text", async () => {
      await open(`/regressions/${fed.HOSTILE.id}`);
      await expect.poll(() => readRows(page)).toContainEqual({ frame: HOSTILE_FRAME, self: 50, total: 50 });
      await page.locator("button.cause").click();
      for (const name of ["Causes", "Evidence", "Selected frame"])
        expect(await region(name)).toContain(HOSTILE_FRAME);
      expect(await page.getByRole("heading", { level: 1 }).innerText()).toBe(
        `${HOSTILE_FRAME} ${HOSTILE_FRAME}`,
      );
      expect(await page.locator("main img").count()).toBe(0);
    });

    test("the comparison opens on a page where its sides can be changed", async () => {
      await open(SYNC);
      await page.getByRole("link", { name: "Change sides" }).click();
      await expect.poll(changes).toContain(`${fed.LOG} +180 ms/s`);
      await button("Explain").click();
      await page.getByText(/^There is no explanation/).waitFor();
      expectFailedRequests();

      await page.getByRole("region", { name: "Baseline" }).getByLabel("Selector").fill('{version="9"}');
      await page.keyboard.press("Enter");
      await page.getByText("These sides cannot be compared").waitFor();
      expect(parameter("baseline_query")).toBe('{version="9"}');
    });
  });
});
