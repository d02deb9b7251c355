import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    // These only end a test that hangs. A first start of the server downloads its database engine.
    expect: { poll: { timeout: 30_000 } },
    testTimeout: 120_000,
    hookTimeout: 600_000,
  },
});
