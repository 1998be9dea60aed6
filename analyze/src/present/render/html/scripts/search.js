// What a typed or pasted text stands for. Whatever this page or the command line prints can be pasted.
import { data, tracks } from "report/data.js";

/** @typedef {(name: string) => boolean} Matcher */

/** By a part of the name, a label such as `clerk (19)`, a pool such as `3 × clerk-*`, or tids. @param {string} typed */
export function threadsCalled(typed) {
  const text = typed.trim().toLowerCase();
  const labelled = tracks.filter(({ label, name, tid }) => [label, `${name} (tid ${tid})`].some((own) => own.toLowerCase() === text));
  if (labelled.length > 0) return labelled;
  const ids = /^[\d\s,]+$/.test(text) ? (text.match(/\d+/g) ?? []).map(Number) : [];
  const parts = text.replace(/^[\d,]+ × /, "").split(/[*…]/);
  return tracks.filter(({ tid, fullName }) => (ids.length > 0 ? ids.includes(tid) : parts.every((part) => fullName.toLowerCase().includes(part))));
}

/**
 * A stack matches if each matcher takes one of its names. There are several for a pasted stack.
 * @param {string} typed
 * @returns {{matchers: Matcher[], problem: string}}
 */
export function searchFor(typed) {
  const names = [...data.tree.frames.map(([name]) => name), ...tracks.map((track) => track.fullName)].map((name) => name.toLowerCase());
  /** @type {(text: string) => Matcher} */
  const literal = (text) => (name) => name.toLowerCase().includes(text);
  /** @param {string} text */
  const isKnown = (text) => names.some((name) => name.includes(text));
  const text = typed.trim().toLowerCase().replace(/: [\d.]+[num]?s, [<>]?[\d.]+%$/, "");
  const frames = text.split(/→|;/).map((frame) => frame.replace(/^\s*…|…\s*$/, "").trim()).filter(Boolean);
  if (text === "") return { matchers: [], problem: "" };
  if (isKnown(text) || /^\[[\w -]+\]$/.test(text)) return { matchers: [literal(text)], problem: "" };
  if (frames.length > 0 && frames.every(isKnown)) return { matchers: frames.map(literal), problem: "" };
  const threads = new Set(/ \(|×/.test(text) ? threadsCalled(text).map((track) => track.fullName) : []);
  if (threads.size > 0) return { matchers: [(name) => threads.has(name)], problem: "" };
  try {
    const pattern = new RegExp(typed.trim(), "i");
    return { matchers: [(name) => pattern.test(name)], problem: "" };
  } catch (error) {
    return { matchers: [literal(text)], problem: `No name has this text, and it is no pattern either. ${String(error).replace("SyntaxError: ", "")}.` };
  }
}
