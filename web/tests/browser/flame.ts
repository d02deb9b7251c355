// Points at a flame graph and reads its pixels, since a canvas has no elements to ask.

import type { Page } from "playwright-core";
import { ROW_HEIGHT } from "../../ui/profile/layout.ts";

export async function pointAt(page: Page, selector: string, across: number, y: number): Promise<void> {
  await page.locator(selector).scrollIntoViewIfNeeded();
  const box = await page.locator(selector).boundingBox();
  if (!box) throw new Error(`${selector} is not shown`);
  await page.mouse.move(box.x + box.width * across, box.y + y);
}

/** Points at a row of the flame graph, and gives the tooltip's text. */
export async function hoverFrame(page: Page, row: number, across: number): Promise<string> {
  await pointAt(page, ".flame canvas", across, (row + 0.5) * ROW_HEIGHT);
  return (await page.getByRole("tooltip").allInnerTexts()).join();
}

/** The colour drawn at the right end of a row of the flame graph, as RGBA. */
export function colourOfRow(page: Page, row: number): Promise<number[]> {
  return page.locator(".flame canvas").evaluate(
    (canvas: HTMLCanvasElement, y) => {
      const pixel = canvas.getContext("2d")?.getImageData(canvas.width - 20, y * devicePixelRatio, 1, 1);
      return [...(pixel?.data ?? [])];
    },
    (row + 0.5) * ROW_HEIGHT,
  );
}
