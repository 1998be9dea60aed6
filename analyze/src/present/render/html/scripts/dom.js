// Makes elements. Names from the trace only ever become text nodes.

/** @typedef {Node | string} Child */

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/** @param {string} text */
export const commandElement = (text) => make("code", { className: "command" }, text);

/** Whatever gets the focus is then scrolled to below the header, whose height changes with the filters. */
export function keepClearOfHeader() {
  document.documentElement.style.scrollPaddingTop = (document.querySelector("header")?.offsetHeight ?? 0) + 4 + "px";
}

/** Leaves it below the heading, and gives it the keyboard. @param {string} id */
export function goToSection(id) {
  keepClearOfHeader();
  byId(id).scrollIntoView();
  byId(id).focus({ preventScroll: true });
}

/** Without a text, it hides the tip. @param {MouseEvent} event @param {string} [text] */
export function showTip(event, text) {
  const tip = byId("tip");
  tip.hidden = !text;
  tip.textContent = text ?? "";
  tip.style.left = Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)) + "px";
  tip.style.top = Math.min(event.clientY + 18, innerHeight - tip.offsetHeight - 4) + "px";
}

/** @param {HTMLElement} element @param {Record<string, (event: KeyboardEvent) => void>} actions by key, in lower case */
export function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    const action = actions[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action(event);
  });
}
