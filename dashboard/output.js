// A run's output, followed to its end.

import { events, sleep } from "./api.js";
import { h } from "./dom.js";

/** In bytes at first, and in characters from then on. */
const KEPT = 200_000;
/** Colours and the like, which only a terminal can follow. */
const ESCAPES = new RegExp(`${String.fromCharCode(27)}\\[[0-9;?]*[A-Za-z]`, "g");

/**
 * @param {number} run
 * @param {AbortSignal} signal
 */
export function output(run, signal) {
  const screen = h("pre.output", {
    tabindex: 0,
    "aria-label": `Output of run ${run}`,
    "data-empty": "Waiting for output…",
  });
  let [offset, size] = [0, 0];

  /** @param {{text: string, omitted: number, next_offset: number}} piece */
  function add({ text, omitted, next_offset }) {
    const isAtEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 24;
    if (omitted)
      screen.append(h("span.faint", `[${omitted.toLocaleString()} bytes are not shown here]\n`));
    screen.append(text.replace(ESCAPES, ""));
    [offset, size] = [next_offset, size + text.length];
    while (size > 2 * KEPT && screen.childNodes.length > 1) {
      size -= screen.firstChild.textContent.length;
      screen.firstChild.remove();
    }
    if (isAtEnd) screen.scrollTop = screen.scrollHeight;
  }

  // A run outlives a restart of the daemon, so this carries on where it was.
  async function follow() {
    for (; !signal.aborted; await sleep(1000)) {
      try {
        for await (const { name, data } of events(
          `v1/runs/${run}/output`,
          { offset, tail: KEPT },
          signal,
        )) {
          if (name === "output") add(data);
          if (name === "end") return "It printed nothing.";
        }
      } catch (error) {
        if (error.status >= 400 && error.status < 429) return error.message;
        // Such as that it is on a host which is down.
        if (error.status >= 500) screen.dataset.empty = error.message;
      }
    }
  }
  follow().then((words) => (screen.dataset.empty = words));
  return screen;
}
