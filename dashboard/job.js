// One job: how it stands and why, its runs, and their output.

import { call, get, jobPath, may } from "./api.js";
import { durations, workflow } from "./charts.js";
import { fill, h, newestOnly } from "./dom.js";
import { output } from "./output.js";
import {
  action,
  card,
  empty,
  full,
  jobLink,
  length,
  pill,
  stateOf,
  table,
  tone,
  took,
  when,
  withCode,
} from "./parts.js";

const PAGE = 15;
const CHARTED = 60;
/** The host may not know this name. */
const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** @param {any} shown */
function actions({ job, stored }) {
  const post = (/** @type {string} */ verb) => call("POST", `${jobPath(job.name)}/${verb}`);
  /** @type {(label: string, verb: string, done: string, key?: string) => any} */
  const operate = (label, verb, done, key) =>
    action(label, "jobs:operate", () => post(verb).then(() => done), { key });
  async function trigger() {
    const { run } = await post("trigger");
    if (location.hash !== jobLink(job.name)) location.hash = jobLink(job.name);
    return `Run ${run.id} is ${run.outcome}.`;
  }
  const isPaused = job.holds.some((pause) => !pause.hold && !pause.all);
  return [
    job.running.length + job.waiting.length > 0 && operate("Cancel", "cancel", "Told to end."),
    job.breaker_until && operate("Reset breaker", "reset", "The breaker is closed."),
    isPaused
      ? operate("Resume", "resume", "Resumed.", "hold")
      : operate("Pause", "pause", "Paused.", "hold"),
    stored && h("a.button", { href: `#/edit/${encodeURIComponent(job.name)}` }, "Edit"),
    action("Run now", "jobs:trigger", trigger, { style: "primary" }),
  ];
}

/** @param {any} shown */
function facts({ job, words, stored, recent_runs, recent_successes }) {
  const fact = (/** @type {string} */ label, /** @type {any[]} */ ...value) =>
    h("div", h("dt", label), h("dd", value));
  return h(
    "dl.facts",
    fact(
      "Schedule",
      h("span.schedule", job.schedule),
      !job.schedule.startsWith("after ") && h("div.sub", `${words} (${job.timezone})`),
    ),
    fact(
      "Next",
      when(job.paused ? null : job.next),
      job.next && !job.paused && h("div.sub", full(job.next)),
    ),
    fact(
      "Success",
      recent_runs ? `${Math.round((100 * recent_successes) / recent_runs)}%` : "–",
      recent_runs > 0 && h("div.sub", `${recent_successes} of the last ${recent_runs}`),
    ),
    fact("Runs as", job.user, job.fleet && h("div.sub", "on one host of the fleet")),
    h("div.whole", h("dt", "Command"), h("dd", h("pre.command", job.command))),
    !stored &&
      h(
        "div.whole",
        h("dt", "Read-only here; defined in"),
        h("dd.mono", `${job.source}:${job.line}`),
      ),
  );
}

/** @param {any[]} answers */
const why = (answers) =>
  answers.map(({ answer, next_step, output, run }) =>
    h(
      `div.notice.${run ? tone(run.outcome) : "idle"}`,
      h("strong", "Why: "),
      withCode(answer),
      output && h("div.sub.mono", output),
      next_step && run?.outcome !== "success" && h("div.sub", "Next: ", withCode(next_step)),
    ),
  );

/** @param {any[]} settings */
function given(settings) {
  const rows = settings
    .filter(({ key, from }) => from.length && !["schedule", "command", "description"].includes(key))
    .map(({ key, value, from }) => [
      h("code", key),
      h("span.mono", value),
      h("span.sub", from.join(", ")),
    ]);
  return rows.length > 0 && card("Settings", table(["Key", "Value", "From?"], rows));
}

/** @type {import("./app.js").Page} */
export default function show(main, [name = "", asked], left) {
  const [state, buttons, top, caption, screen, history, rest] = [
    "span",
    "div.actions",
    "div.stack",
    "div.toolbar",
    "div",
    "div",
    "div.stack",
  ].map((kind) => h(kind));
  const newest = newestOnly();
  const view = {
    chosen: Number(asked) || null,
    following: null,
    stop: new AbortController(),
    limit: PAGE,
  };
  left.addEventListener("abort", () => view.stop.abort());
  main.append(
    h("div.heading", h("div.row", h("h1", name), state), buttons),
    top,
    (may("runs:read") && h("div.pair", card("History", history), card(null, caption, screen))) ||
      "",
    rest,
  );

  /** @param {any} run */
  function follow(run) {
    const replay = async () => {
      view.chosen = null;
      return `Replaying as run ${(await call("POST", `v1/runs/${run.id}/replay`)).run.id}.`;
    };
    const canReplay = run && !run.retry && tone(run.outcome) === "bad";
    fill(
      caption,
      h("h2", run ? `Output of run ${run.id}` : "Output"),
      run?.host && h("span.sub", `on ${run.host}`),
      run && pill(run.outcome),
      canReplay && action("Replay", "dead-letters:write", replay),
    );
    if (run && view.following === run.id) return;
    view.stop.abort();
    Object.assign(view, { following: run?.id, stop: new AbortController() });
    screen.replaceChildren(
      run ? output(run.id, view.stop.signal) : empty("No output", "No run has started yet."),
    );
  }

  /** @param {any} run */
  function row(run) {
    function onclick(/** @type {Event} */ event) {
      event.preventDefault();
      view.chosen = run.id;
      window.history.replaceState(null, "", jobLink(name, run.id));
      dispatchEvent(new Event("stale"));
    }
    const note = [
      run.host && `on ${run.host}`,
      run.count > 1 && `${run.count} due times`,
      run.attempt > 1 && `attempt ${run.attempt}`,
      run.reason,
      run.by && `by ${run.by}`,
    ]
      .filter(Boolean)
      .join(" · ");
    return [
      h("a", { href: jobLink(name, run.id), onclick }, `#${run.id}`),
      pill(run.outcome),
      when(run.started ?? run.due),
      took(run) === null ? "" : length(took(run)),
      h("span.sub", { title: note }, note),
    ];
  }

  async function gather() {
    const [shown, past, told] = await Promise.all([
      get(jobPath(name)),
      ...(may("runs:read")
        ? [
            get(`${jobPath(name)}/runs`, { limit: Math.max(CHARTED, view.limit + 1) }),
            get(`${jobPath(name)}/why`, { timezone: ZONE }).catch(() =>
              get(`${jobPath(name)}/why`),
            ),
          ]
        : []),
    ]);
    const runs = past?.runs ?? [];
    const chosen = view.chosen
      ? (runs.find((run) => run.id === view.chosen) ??
        (await get(`v1/runs/${view.chosen}`).catch(() => null)))
      : runs.find((run) => run.started);
    return { shown, runs, chosen, answers: told?.answers ?? [] };
  }

  return () =>
    newest(gather(), ({ shown, runs, chosen, answers }) => {
      const older = () => {
        view.limit = Math.min(1000, view.limit * 3);
        dispatchEvent(new Event("stale"));
      };
      fill(state, pill(stateOf(shown.job)));
      fill(buttons, actions(shown));
      fill(
        top,
        shown.job.description && h("p.faint", shown.job.description),
        why(answers),
        h(
          "div.pair",
          card("Job", facts(shown)),
          card("Duration", durations(runs.slice(0, CHARTED))),
        ),
        shown.workflow.length > 0 && card("Workflow", workflow(shown.workflow, shown.job.name)),
      );
      const rows = table(
        ["Run", "Outcome", "When", "Took", "Note?"],
        runs.slice(0, view.limit).map(row),
        runs.indexOf(chosen),
      );
      fill(
        history,
        runs.length ? rows : empty("No runs yet", "Each due time will be listed here."),
        runs.length > view.limit && h("div.pager", h("button", { onclick: older }, "Show older")),
      );
      fill(rest, given(shown.settings));
      follow(chosen);
    });
}
