// Twelve hours of past runs and twelve of coming ones, a lane for each job.

import { get } from "./api.js";
import { fill, h, newestOnly, toast } from "./dom.js";
import { card, empty, full, jobLink, tone } from "./parts.js";

const LANES = 40;
const HOUR = 3600e3;
const HOURS = new Intl.DateTimeFormat(undefined, {
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});

/**
 * @param {any} timeline
 * @param {string[]} order
 */
function draw(timeline, order) {
  const [from, until] = [timeline.from, timeline.until].map(Date.parse);
  const share = (/** @type {number} */ time) =>
    Math.min(100, Math.max(0, ((time - from) / (until - from)) * 100));
  const x = (/** @type {number} */ time) => `${share(time).toFixed(2)}%`;
  const firstHour = new Date(from + HOUR).setMinutes(0, 0, 0);
  const ticks = Array.from({ length: 24 }, (_, index) => firstHour + index * HOUR).filter(
    (time) => new Date(time).getHours() % 3 === 0 && share(time) > 3 && share(time) < 97,
  );
  const rule = (/** @type {string} */ kind, /** @type {number} */ time) =>
    h(`line.${kind}`, { x1: x(time), x2: x(time), y1: 0, y2: "100%" });

  const lane = ({ job, bars, cut }) => {
    const marks = bars.map(({ from, until, outcome, run, count }) => {
      const width = `${Math.max(0.4, share(Date.parse(until)) - share(Date.parse(from))).toFixed(2)}%`;
      const words = `${outcome ?? "due"} at ${full(from)}${count > 1 ? `, with ${count - 1} more` : ""}`;
      const isTall = tone(outcome) === "bad";
      const mark = h(
        `rect.${outcome ? tone(outcome) : "coming"}`,
        { x: x(Date.parse(from)), width, y: isTall ? 5 : 10, height: isTall ? 26 : 16, rx: 2 },
        h("title", words),
      );
      return run ? h("svg:a", { href: jobLink(job, run), tabindex: -1 }, mark) : mark;
    });
    const troubles = bars.filter((bar) => tone(bar.outcome) === "bad").length;
    return [
      h("a.name", { href: jobLink(job), title: job }, job),
      h(
        "svg",
        { role: "img", "aria-label": `${job}: trouble at ${troubles} times` },
        ticks.map((time) => rule("grid", time)),
        cut &&
          h(
            "text",
            { x: x(Date.parse(cut)), dx: -6, y: 22, "text-anchor": "end" },
            "too many earlier runs to draw",
          ),
        marks,
        rule("now", Date.now()),
      ),
    ];
  };
  const axis = h(
    "svg.axis",
    { "aria-hidden": "true" },
    ticks.map((time) =>
      h("text", { x: x(time), y: 22, "text-anchor": "middle" }, HOURS.format(time)),
    ),
  );
  return h(
    "div.scroll",
    h(
      "div.lanes",
      h("span.name"),
      axis,
      timeline.lanes.toSorted((a, b) => order.indexOf(a.job) - order.indexOf(b.job)).map(lane),
    ),
  );
}

/** @type {import("./app.js").Page} */
export default function show(main) {
  const [picture, newest] = [h("div"), newestOnly()];
  const search = h("input", {
    type: "search",
    placeholder: "Search jobs",
    "aria-label": "Search jobs",
    oninput: () => load().catch((error) => toast(error.message, true)),
  });
  const legend = [
    ["good", "succeeded"],
    ["bad", "failed or missed"],
    ["busy", "running"],
    ["idle", "skipped"],
    ["coming", "coming"],
  ].map(([kind, word]) => h("span", h(`i.${kind}`), word));
  main.append(
    h(
      "div.heading",
      h(
        "div",
        h("h1", "Timeline"),
        h("p.faint", "Twelve hours back and twelve ahead, in your time zone."),
      ),
    ),
    card(null, h("div.toolbar", h("div.legend", legend), search), picture),
  );

  async function gather() {
    const lists = await Promise.all(
      ["failing", null].map((state) =>
        get("v1/jobs", { state, contains: search.value || null, limit: LANES }),
      ),
    );
    const names = [...new Set(lists.flatMap(({ jobs }) => jobs.map((job) => job.name)))];
    const jobs = names.slice(0, LANES);
    return {
      jobs,
      hasMore: lists[1].more || names.length > LANES,
      timeline: jobs.length && (await get("v1/timeline", { jobs })),
    };
  }
  const load = () =>
    newest(gather(), ({ jobs, hasMore, timeline }) =>
      fill(
        picture,
        timeline ? draw(timeline, jobs) : empty("Nothing to show", "There is no such job."),
        hasMore &&
          h(
            "div.pager",
            h("span.faint", `These are ${LANES} jobs, failing ones first. Search for others.`),
          ),
      ),
    );
  return load;
}
