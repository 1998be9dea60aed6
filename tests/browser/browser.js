// Opens pages in Chromium, and prints what a scene saw there as JSON.
const { execFileSync } = require("node:child_process");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright-core");

/**
 * @typedef {import("playwright-core").Page} Page
 * @typedef {(page: Page, ...words: string[]) => Promise<object>} Scene
 */

/** @param {Record<string, Scene>} scenes The first argument names one, and it gets the others. */
async function play(scenes) {
  const [name, ...words] = process.argv.slice(2);
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  // The browser itself is to look up no host either.
  const browser = await chromium.launch({ executablePath, args: ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"] });
  try {
    const page = await (await browser.newContext({ viewport: { width: 1280, height: 900 }, serviceWorkers: "block" })).newPage();
    page.setDefaultTimeout(60_000);
    /** @type {{errors: string[], requests: string[]}} */
    const log = { errors: [], requests: [] };
    page.on("pageerror", (error) => log.errors.push(String(error.stack)));
    page.on("console", (message) => message.type() === "error" && log.errors.push(message.text()));
    page.on("request", (request) => request.isNavigationRequest() || request.url().startsWith("data:") || log.requests.push(request.url()));
    const seen = await scenes[name](page, ...words).catch((error) => Promise.reject(new Error([error.stack, ...log.errors].join("\n"))));
    console.log(JSON.stringify({ ...seen, ...log }));
  } finally {
    await browser.close();
  }
}

/** @param {string} path */
const urlOf = (path) => pathToFileURL(path).href;

/** With OFFTRACE_SCREENSHOTS set to a folder, it leaves a picture there. @param {Page} page @param {string} name */
async function shoot(page, name, fullPage = false) {
  if (process.env.OFFTRACE_SCREENSHOTS) await page.screenshot({ path: `${process.env.OFFTRACE_SCREENSHOTS}/${name}.png`, fullPage });
}

module.exports = { play, shoot, urlOf };
