// How each category is filled. Measured time is plain; inferred and lost time are hatched.
import { categories } from "report/data.js";
import { make } from "report/dom.js";

const COLOURS = new Map(Object.entries({
  "[on CPU]": "#4caf6e", "[lost]": "#f4f4f4", cpu: "#ebc846", throttled: "#b8860b", lock: "#d9423a", gil: "#f08fa8", gc: "#8c564b",
  condition: "#9db8e0", disk: "#f08a24", network: "#2a6fd6", pipe: "#35b5c4", poll: "#c3b1e6", sleep: "#7f8ba3", child: "#b99877",
  "page-fault": "#c2409a", memory: "#7b3fb0", stopped: "#6b4226", idle: "#8a94a84d", other: "#a3a847",
}));

/** @param {string} name of a property in the style sheet */
export const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

/** @param {string} colour @param {"plain" | "inferred" | "lost"} look */
function tile(colour, look) {
  const canvas = make("canvas", { width: 12, height: 12 });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.fillStyle = colour;
  pen.fillRect(0, 0, 12, 12);
  pen.strokeStyle = look === "lost" ? "#000" : "#fff";
  pen.lineWidth = 1.5;
  for (let x = -12; look !== "plain" && x <= 24; x += 6) {
    pen.moveTo(x, 12);
    pen.lineTo(x + 12, 0);
    if (look !== "lost") continue;
    pen.moveTo(x, 0);
    pen.lineTo(x + 12, 12);
  }
  pen.stroke();
  return canvas;
}

/** By category. */
export const looks = categories.map(({ name, isEstimated }) => {
  const colour = COLOURS.get(name) ?? `hsl(${67 * categories.findIndex((other) => other.name === name)} 55% 55%)`;
  const look = name === "[lost]" ? "lost" : isEstimated ? "inferred" : "plain";
  const meaning = name === "[on CPU]" ? "running" : name === "[lost]" ? "lost: not known" : name === "cpu" ? "waiting for a CPU" : name;
  return { colour, isPlain: look === "plain", tile: tile(colour, look), label: meaning + (isEstimated ? " (inferred)" : "") };
});
