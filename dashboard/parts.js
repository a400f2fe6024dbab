// What several pages show: times, states, tables and buttons.

import { may } from "./api.js";
import { h, toast } from "./dom.js";

/** @type {Record<string, string>} */
const TONES = {
  success: "good",
  healthy: "good",
  running: "busy",
  queued: "busy",
  failure: "bad",
  timeout: "bad",
  lost: "bad",
  missed: "bad",
  late: "bad",
  "breaker open": "bad",
  paused: "wary",
  cancelled: "wary",
  up: "good",
  drained: "wary",
  down: "bad",
};

/** @param {string} word */
export const tone = (word) => TONES[word] ?? "idle";

/** @param {string} word */
export const pill = (word) => h(`span.pill.${tone(word)}`, word);

/** One word for how a job stands. */
export function stateOf(/** @type {any} */ job) {
  if (!job.enabled) return "off";
  if (job.running.length) return "running";
  if (job.paused) return "paused";
  if (job.breaker === "open") return "breaker open";
  if (job.late) return "late";
  if (job.waiting.length) return "queued";
  if (job.failing) return job.last.outcome;
  return job.last ? "healthy" : "new";
}

/** @param {number} seconds */
export function length(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800
    ? `${Math.round(seconds / 3600)} h`
    : `${Math.round(seconds / 86400)} days`;
}

/** In seconds; null if it has not started, or its end is not known. */
export function took(/** @type {any} */ run) {
  const end = run.outcome === "running" ? Date.now() : Date.parse(run.ended);
  return run.started && end ? Math.max(0, end - Date.parse(run.started)) / 1000 : null;
}

/** @param {string} time */
export function relative(time) {
  const ahead = (Date.parse(time) - Date.now()) / 1000;
  const size = Math.round(Math.abs(ahead));
  return size === 0 ? "now" : ahead > 0 ? `in ${length(size)}` : `${length(size)} ago`;
}

const FULL = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {string | number} time */
export const full = (time) => FULL.format(new Date(time));

/** @param {string | null | undefined} time */
export const when = (time) =>
  time ? h("time", { datetime: time, title: full(time) }, relative(time)) : h("span.faint", "–");

/** @type {(name: string, run?: number) => string} */
export const jobLink = (name, run) => `#/job/${encodeURIComponent(name)}${run ? `/${run}` : ""}`;

/** Its last few outcomes, oldest first. They differ in height too. */
export function strip(/** @type {any} */ job) {
  /** @type {string[]} */
  const recent = job.last?.recent ?? [];
  const padded = [...Array(Math.max(0, 8 - recent.length)).fill(null), ...recent];
  return h(
    "span.strip",
    { role: "img", "aria-label": recent.join(", ") || "no runs" },
    padded.map((outcome) => h(outcome ? `i.${tone(outcome)}` : "i")),
  );
}

/** @type {(title: any, ...content: any[]) => HTMLElement} */
export const card = (title, ...content) => h("section.card", title && h("h2", title), content);

/** @type {(title: string, ...advice: any[]) => HTMLElement} */
export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));

/**
 * @param {string[]} columns titles; one that ends in `?` is left out on a phone
 * @param {any[][]} rows
 * @param {number} [chosen] the index of a row to mark
 */
export function table(columns, rows, chosen) {
  const cell = (/** @type {string} */ tag, /** @type {number} */ index) =>
    columns[index].endsWith("?") ? `${tag}.wide` : tag;
  const head = columns.map((title, index) =>
    h(cell("th", index), { scope: "col" }, title.replace("?", "")),
  );
  const body = rows.map((row, number) =>
    h(
      number === chosen ? "tr.chosen" : "tr",
      row.map((content, index) => h(cell("td", index), content)),
    ),
  );
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/**
 * A button, unless the session lacks `scope`. It says how `act` went, and has the page refreshed.
 * @param {string} label
 * @param {string} scope
 * @param {() => Promise<string | void>} act
 * @param {{key?: string | number, style?: string}} [options]
 */
export function action(label, scope, act, { key = label, style = "plain" } = {}) {
  let isBusy = false;
  async function onclick() {
    if (isBusy) return;
    isBusy = true;
    await act().then(
      (done) => done && toast(done),
      (error) => toast(error.message, true),
    );
    isBusy = false;
    dispatchEvent(new Event("stale"));
  }
  return may(scope) && h(`button.${style}`, { type: "button", "data-key": key, onclick }, label);
}

/** What is between backticks is a command. */
export const withCode = (/** @type {string} */ text) =>
  text.split("`").map((piece, index) => (index % 2 ? h("code", piece) : piece));
