// Making and replacing elements. Strings only ever become text nodes.

const DRAWN = new Set(["svg", "g", "rect", "line", "path", "text", "title"]);

/**
 * @param {string} kind a tag, with classes after dots; `svg:a` for a link in a picture
 * @param {...any} parts children, lists of them, and objects of attributes or `on…` listeners
 * @returns {any}
 */
export function h(kind, ...parts) {
  const [tag, ...classes] = kind.split(".");
  const element =
    DRAWN.has(tag) || tag.startsWith("svg:")
      ? document.createElementNS("http://www.w3.org/2000/svg", tag.replace("svg:", ""))
      : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const part of parts.flat(3).filter(isShown)) {
    if (part.constructor !== Object) element.append(part);
    else
      for (const [name, value] of Object.entries(part).filter(([, value]) => isShown(value))) {
        if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
        else element.setAttribute(name, value === true ? "" : value);
      }
  }
  return element;
}

/** @param {any} part */
const isShown = (part) => part !== null && part !== undefined && part !== false;

/**
 * Replaces what has changed in `slot`, and keeps the keyboard and any sideways scrolling where they were.
 * @param {Element} slot
 * @param {...any} parts
 */
export function fill(slot, ...parts) {
  const fresh = h("div", ...parts);
  if (fresh.innerHTML === slot.innerHTML) return;

  const identity = (/** @type {Element} */ element) =>
    element.getAttribute("data-key") ?? element.getAttribute("href") ?? element.textContent;
  const focused = slot.contains(document.activeElement) ? identity(document.activeElement) : null;
  const scrolled = [...slot.querySelectorAll(".scroll")].map((element) => element.scrollLeft);
  slot.replaceChildren(...fresh.childNodes);
  slot
    .querySelectorAll(".scroll")
    .forEach((element, index) => (element.scrollLeft = scrolled[index] ?? 0));
  if (focused !== null)
    /** @type {HTMLElement[]} */ ([...slot.querySelectorAll("a, button")])
      .find((element) => identity(element) === focused)
      ?.focus({ preventScroll: true });
}

/**
 * @param {string} message
 * @param {boolean} [isError]
 */
export function toast(message, isError) {
  const note = h(isError ? "p.toast.bad" : "p.toast", message);
  document.getElementById("toasts").replaceChildren(note);
  setTimeout(() => note.remove(), isError ? 10000 : 4000);
}

/**
 * Of calls that overlap, only the newest gets to use its result.
 * @returns {<T>(result: Promise<T>, use: (value: T) => void) => Promise<void>}
 */
export function newestOnly() {
  let newest = null;
  return async (result, use) => {
    newest = result;
    const value = await result;
    if (newest === result) use(value);
  };
}
