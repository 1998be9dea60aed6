// Uses report.html as a reader would.
const { play, shoot, urlOf } = require("./browser.js");

/** @typedef {import("./browser.js").Page} Page */

const DETAILS = ":is(#details, #request-details)";

/** @param {Page} page */
async function open(page, hash = "") {
  await page.goto("about:blank");
  await page.goto(urlOf("report.html") + hash);
  await page.locator("#same-command code").waitFor();
}

/** @param {Page} page @param {string} selector */
const texts = (page, selector) => page.locator(selector).allTextContents();

/** Each row's cells, with the exact number where one has it. @param {Page} page @param {string} name */
function table(page, name) {
  return page.locator(`[data-name=${name}] tbody tr`).evaluateAll((rows) => {
    return rows.map((row) => [...row.querySelectorAll("td")].map((cell) => (cell.dataset.value ? Number(cell.dataset.value) : cell.textContent)));
  });
}

/** @param {Page} page */
async function selection(page) {
  return {
    command: await page.textContent("#same-command code"),
    total: Number(await page.getAttribute("#total", "data-value")),
    note: await page.textContent("#total"),
    heading: await texts(page, "#filters > *"),
    reasons: await table(page, "by-reason"),
    functions: await table(page, "by-function"),
    longest: await table(page, "longest"),
  };
}

/** @param {Page} page */
async function details(page) {
  const [terms, values] = [await texts(page, `${DETAILS} dt`), await texts(page, `${DETAILS} dd`)];
  const facts = Object.fromEntries(terms.map((term, at) => [term, values[at]]));
  const [[title], [command]] = [await texts(page, `${DETAILS} h3`), await texts(page, `${DETAILS} .command`)];
  return { ...facts, title, command, steps: await table(page, "path"), sums: await table(page, "sums"), axis: await texts(page, "#axis span") };
}

/** The point at a share of the timeline's width, in the row with a label. @param {Page} page @param {number} share @param {string} label */
async function pointAt(page, share, label) {
  const row = page.locator("#labels label", { hasText: label }).first();
  await row.scrollIntoViewIfNeeded();
  const [canvas, box] = [await page.locator("#timeline").boundingBox(), await row.boundingBox()];
  if (!canvas || !box) throw new Error("the timeline is not shown");
  return /** @type {const} */ ([canvas.x + share * canvas.width, box.y + box.height / 2]);
}

/** @param {Page} page @param {number} from @param {number} until */
async function drag(page, from, until) {
  await page.mouse.move(...(await pointAt(page, from, "")));
  await page.mouse.down();
  await page.mouse.move(...(await pointAt(page, until, "")), { steps: 2 });
  await page.mouse.up();
}

/** @param {Page} page @param {string[]} keys */
async function press(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

/** @param {Page} page @param {string} selector */
async function tabTo(page, selector) {
  for (let tabs = 0; !(await page.evaluate((wanted) => document.activeElement?.matches(wanted), selector)); tabs++) {
    if (tabs > 80) throw new Error(`Tab does not reach ${selector}`);
    await page.keyboard.press("Tab");
  }
}

play({
  async investigate(page) {
    await open(page);
    await shoot(page, "opened");
    const first = { findings: await texts(page, "#findings li p:first-child"), top: (await page.locator("#findings").boundingBox())?.y, ...(await selection(page)) };
    await page.locator("#findings a").first().click();
    const finding = await details(page);
    await shoot(page, "finding");
    await page.mouse.click(...(await pointAt(page, 0.5, /\w+ \(\d+\)/.exec(finding.title)?.[0] ?? "")));
    const [wait, link] = [await details(page), new URL(page.url()).hash];
    await shoot(page, "wait");
    await page.goBack();
    const back = await details(page);
    await open(page, link);
    const pasted = await details(page);
    await shoot(page, "all", true);
    return { first, finding, wait, back, pasted, labels: await texts(page, "#labels label") };
  },

  async select(page) {
    await open(page);
    const all = [await selection(page)];
    for (const act of [
      () => drag(page, 0.213, 0.777),
      () => page.locator("#labels input").last().check(),
      () => page.locator("#labels input").nth(1).check(),
      () => page.locator("#show-idle").check(),
      () => page.click("#zoom-in").then(() => drag(page, 0.3, 0.55)),
      () => page.locator("#filters button").first().click(),
      () => page.goBack(),
    ]) {
      await act();
      all.push(await selection(page));
    }
    await shoot(page, "selected");
    const [note, legend, axis] = [await page.textContent("#timeline-note"), await texts(page, "#legend span"), await texts(page, "#axis span")];
    return { selections: all, note, legend, axis, labels: await texts(page, "#labels label") };
  },

  async requests(page) {
    await open(page);
    await shoot(page, "heat-maps");
    const map = page.locator("#heat-maps canvas").first();
    const box = (await map.boundingBox()) ?? { x: 0, y: 0, width: 0, height: 0 };
    const regions = [];
    for (const act of [
      async () => {
        await page.mouse.move(box.x + 0.4 * box.width, box.y + 1);
        await page.mouse.down();
        await page.mouse.move(box.x + 0.8 * box.width, box.y + 0.7 * box.height, { steps: 2 });
        await page.mouse.up();
      },
      () => map.focus().then(() => press(page, "Escape", "ArrowUp", "ArrowUp", "ArrowRight", "Shift+ArrowLeft")),
      () => page.locator("#heat-maps button").first().click(),
    ]) {
      await act();
      regions.push({ count: Number(await page.getAttribute("#requests h3", "data-value")), parts: await table(page, "parts"), ...(await selection(page)) });
    }
    await page.locator("[data-name=requests] a").first().click();
    await shoot(page, "waterfall");
    return { mapBottom: box.y + box.height, regions, request: await details(page), waterfalls: await texts(page, "#request-details figcaption b") };
  },

  async places(page) {
    await open(page, "#idle=0");
    await page.click("[data-name=by-function] th:nth-child(3) button");
    await page.click("#sections button:first-of-type");
    await page.goBack();
    await page.fill("#thread-search", (await texts(page, "#labels label")).at(-1) ?? "");
    await press(page, "Enter");
    const chosen = await texts(page, "#filters button");
    await page.locator("#filters button").first().click();
    await page.reload();
    const bySelf = await table(page, "by-function");
    const hints = [];
    for (const term of ["(unclosed", "GangWorker::loop"]) {
      await page.fill("#search", term);
      hints.push(await page.textContent("#matches"));
    }
    await page.fill("#search", (await table(page, "by-stack")).map((row) => String(row.at(-1))).at(-1) ?? "");
    await page.locator("#matches button").first().click();
    const reached = await page.locator("#flame .match").last().evaluate((match) => match.clientWidth / (match.parentElement?.clientWidth ?? 0));
    return { chosen, bySelf, hints, reached, field: await page.inputValue("#thread-search"), command: await page.textContent("#same-command code") };
  },

  async search(page, ...terms) {
    await open(page, "#idle=1");
    const frames = await texts(page, "#flame div");
    const found = [];
    for (const term of terms) {
      await page.fill("#search", term);
      found.push({ text: await page.textContent("#matched"), names: [...new Set(await texts(page, "#flame .match"))].filter(Boolean) });
    }
    await page.locator("#flame .match").first().click();
    const zoomed = await page.locator("#flame .match").first().evaluate((box) => box.clientWidth / (box.parentElement?.clientWidth ?? 0));
    await page.click("[data-name=by-thread] th:last-child button");
    const threads = (await table(page, "by-thread")).map((row) => row[2]);
    await page.locator("[data-name=longest] a").first().click();
    return { frames, found, zoomed, threads, text: await page.textContent("main"), scripts: await page.locator("script").count() };
  },

  async keyboard(page) {
    await page.setViewportSize({ width: 400, height: 800 });
    await page.emulateMedia({ colorScheme: "dark" });
    await open(page);
    await shoot(page, "narrow");
    await tabTo(page, "#findings a");
    await press(page, "Enter", "ArrowRight", "f");
    const wait = await details(page);
    await press(page, "w", "w", "d");
    const zoomed = await details(page);
    await press(page, "s", "s", "s", "Enter", "Space");
    const chosen = await selection(page);
    await shoot(page, "narrow-wait");
    await press(page, "ArrowUp");
    const above = await details(page);
    await tabTo(page, "#flame");
    await press(page, "ArrowDown", "ArrowDown", "Enter");
    await shoot(page, "narrow-flame");
    await page.locator("details").evaluateAll((all) => all.forEach((part) => part.setAttribute("open", "")));
    const looks = await page.evaluate(() => ({ width: document.documentElement.scrollWidth, background: getComputedStyle(document.body).backgroundColor }));
    return { wait, zoomed, chosen, above, frame: await page.textContent("#frame"), link: page.url(), ...looks };
  },

  // Milliseconds until the next frame is drawn.
  async speed(page) {
    await open(page);
    await open(page);
    const opened = await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now())))));
    await shoot(page, "large");
    /** @type {Record<string, unknown>} */
    const times = {};
    for (const selector of ["#zoom-in", "#pan-right", "#select-view", "#show-idle", "#labels input", "#filters button", "#flame div:nth-child(3)", "[data-name=longest] a", "#zoom-all"]) {
      times[selector] = await page.locator(selector).first().evaluate((/** @type {HTMLElement} */ element) => {
        const start = performance.now();
        element.click();
        return new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now() - start))));
      });
    }
    return { opened, times };
  },
});
