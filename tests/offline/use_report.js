// Uses the report as a reader would, and writes what it saw into the page.
{
  // The test defines these two before the report runs.
  const { errors, term } = /** @type {any} */ (globalThis);
  /** @type {(selector: string) => any[]} */
  const all = (selector) => [...document.querySelectorAll(selector)];
  const widest = () => Math.max(...all("#flame .match").map((box) => box.offsetWidth)) / byId("flame").clientWidth;
  /** @type {Record<string, unknown>} */
  const seen = { errors, frames: all("#flame div").map((box) => box.textContent), elements: all("*").length };

  all("#search")[0].value = term;
  byId("search").dispatchEvent(new Event("input"));
  [seen.matched, seen.width] = [byId("matched").textContent, widest()];
  all("#flame .match")[0].click();
  seen.zoomedWidth = widest();

  const heading = all("[data-name=threads] th").find((cell) => cell.textContent === "thread");
  heading.click();
  seen.threads = all("[data-name=threads] tbody tr").map((row) => row.cells[heading.cellIndex].textContent);

  const [canvas] = all("#timeline");
  const pixels = canvas.getContext("2d").getImageData(canvas.width / 2, 20, canvas.width / 2, canvas.height - 20);
  seen.timelineColours = new Set(new Uint32Array(pixels.data.buffer)).size;
  seen.legend = byId("legend").textContent;
  seen.requests = performance.getEntriesByType("resource").length;
  seen.scripts = document.scripts.length;
  document.body.append(Object.assign(document.createElement("pre"), { id: "seen", textContent: JSON.stringify(seen) }));
}
