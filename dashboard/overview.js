// The overview: trouble first, and then every job.

import { get, may } from "./api.js";
import { fill, h, newestOnly, toast } from "./dom.js";
import { card, empty, jobLink, pill, stateOf, strip, table, when, withCode } from "./parts.js";

const PAGE = 50;
const STATES = ["failing", "running", "queued", "paused", "off"];
const SHOWN_PROBLEMS = 5;
const SHOWN_HOSTS = 10;

/** Kept while another page shows. `starts` has the name before each page up to this one. */
const filter = { state: null, contains: "", starts: [null] };

/** @param {any} status */
function notices({ degraded, maintenance, problems, stopping }) {
  const notice = (
    /** @type {string} */ tone,
    /** @type {string} */ title,
    /** @type {any[]} */ ...words
  ) => h(`p.notice.${tone}`, h("strong", title), " ", words);
  const errorsFirst = problems.toSorted(
    (a, b) => Number(b.severity === "error") - Number(a.severity === "error"),
  );
  return [
    stopping && notice("wary", "Stopping.", "The daemon starts nothing new."),
    degraded.map((trouble) => notice("bad", "Degraded:", trouble)),
    maintenance.map((pause) =>
      notice("wary", "All jobs are paused", `by ${pause.by}`, pause.reason && `: ${pause.reason}`),
    ),
    errorsFirst
      .slice(0, SHOWN_PROBLEMS)
      .map(({ severity, file, line, message, help }) =>
        notice(
          severity === "error" ? "bad" : "wary",
          line ? `${file}:${line}` : file,
          withCode(message),
          help && `; ${help}`,
        ),
      ),
    problems.length > SHOWN_PROBLEMS &&
      h(
        "p.faint",
        `${problems.length - SHOWN_PROBLEMS} more; `,
        h("code", "cronctl check"),
        " lists them.",
      ),
  ];
}

/** @param {any[]} all */
function hosts(all) {
  const state = (/** @type {any} */ host) => (host.taking ? "up" : host.alive ? "drained" : "down");
  const shown = all.toSorted((a, b) => a.taking - b.taking).slice(0, SHOWN_HOSTS);
  const rows = shown.map((host) => [
    host.name,
    pill(state(host)),
    when(host.seen),
    `${host.jobs}`,
    `${host.running}`,
  ]);
  return [
    table(["Host", "State", "Seen?", "Jobs?", "Running"], rows),
    all.length > SHOWN_HOSTS &&
      h(
        "p.faint",
        `${all.length - SHOWN_HOSTS} more; `,
        h("code", "cronctl fleet"),
        " lists them.",
      ),
  ];
}

/** @param {any} job */
function trouble(job) {
  const reason =
    job.pause?.dormant ?? (job.late ? "It has not succeeded in time." : job.last?.reason);
  return h(
    "li",
    pill(stateOf(job)),
    h("a.name", { href: jobLink(job.name) }, job.name),
    h("span.reason", reason, job.failures > 1 && ` · ${job.failures} in a row`),
    when(job.last?.time),
  );
}

/** @param {any} job */
function row(job) {
  return [
    [
      h("a.name", { href: jobLink(job.name) }, job.name),
      h(job.description ? "div.sub" : "div.sub.mono", job.description ?? job.command),
    ],
    pill(stateOf(job)),
    h("span.schedule", job.schedule),
    strip(job),
    when(job.last?.time),
    when(job.paused ? null : job.next),
  ];
}

/** @type {import("./app.js").Page} */
export default function show(main) {
  const [summary, chips, list, newest] = [
    h("div.stack"),
    h("div.chips", { role: "group", "aria-label": "State" }),
    h("div"),
    newestOnly(),
  ];
  const narrow = (/** @type {object} */ change) => {
    Object.assign(filter, { starts: [null] }, change);
    loadJobs().catch((error) => toast(error.message, true));
  };
  const search = h("input", {
    type: "search",
    placeholder: "Search jobs",
    "aria-label": "Search jobs",
    value: filter.contains,
    oninput: () => narrow({ contains: search.value }),
  });
  main.append(
    h(
      "div.heading",
      h("h1", "Overview"),
      may("jobs:write") && h("a.button.primary", { href: "#/edit" }, "New job"),
    ),
    summary,
    card(null, h("div.toolbar", h("h2", "Jobs"), chips, search), list),
  );

  function loadJobs() {
    const { state, contains, starts } = filter;
    fill(
      chips,
      [null, ...STATES].map((each) =>
        h(
          "button.chip",
          { "aria-pressed": String(each === state), onclick: () => narrow({ state: each }) },
          each ?? "all",
        ),
      ),
    );
    return newest(
      get("v1/jobs", { state, contains: contains || null, after: starts.at(-1), limit: PAGE }),
      ({ jobs, more }) => {
        const none =
          state || contains
            ? empty("No job fits", "Try another word or state.")
            : empty(
                "No jobs yet",
                "Put a file in ",
                h("code", "/etc/cronward/jobs.d"),
                ", or use ",
                h("code", "crontab -e"),
                ".",
              );
        const turn = (
          /** @type {string} */ label,
          /** @type {boolean} */ can,
          /** @type {() => string[]} */ to,
        ) => h("button", { disabled: !can, onclick: () => narrow({ starts: to() }) }, label);
        const pager = h(
          "div.pager",
          h("span.faint", `Page ${starts.length}`),
          turn("Previous", starts.length > 1, () => starts.slice(0, -1)),
          turn("Next", more, () => [...starts, jobs.at(-1).name]),
        );
        fill(
          list,
          jobs.length
            ? table(["Job", "State", "Schedule?", "Recent runs?", "Last?", "Next"], jobs.map(row))
            : none,
          (more || starts.length > 1) && pager,
        );
      },
    );
  }

  async function loadSummary() {
    const status = await get("v1/status");
    const fleet =
      status.fleet && !status.own_jobs_only && (await get("v1/fleet").catch(() => null));
    const figure = (
      /** @type {string} */ label,
      /** @type {number} */ count,
      /** @type {string} */ tone,
      /** @type {() => void} */ onclick,
    ) =>
      h(
        count ? `button.figure.${tone}` : "button.figure",
        { onclick, "data-key": label },
        h("span", label),
        h("b", count.toLocaleString()),
      );
    const attention =
      status.attention.length > 0 &&
      card("Needs attention", h("ul.troubles", status.attention.map(trouble)));
    const isWell =
      status.jobs > 0 &&
      !attention &&
      !status.degraded.length &&
      !status.problems.length &&
      !status.maintenance.length;
    fill(
      summary,
      notices(status),
      h(
        "div.figures",
        figure("Failing", status.failing, "bad", () => narrow({ state: "failing" })),
        figure("Dead letters", status.dead_letters, "bad", () => (location.hash = "#/letters")),
        figure("Running", status.running, "busy", () => narrow({ state: "running" })),
        figure("Paused", status.paused, "wary", () => narrow({ state: "paused" })),
        figure("Jobs", status.jobs, "plain", () => narrow({ state: null })),
      ),
      attention,
      isWell &&
        h(
          "p.notice.good",
          h("strong", "All is well."),
          status.next && [
            " Next is ",
            h("a", { href: jobLink(status.next.name) }, status.next.name),
            " ",
            when(status.next.next),
            ".",
          ],
        ),
      fleet?.connected && card("Fleet", hosts(fleet.hosts)),
    );
  }

  return () => Promise.all([loadSummary(), loadJobs()]);
}
