// Making and changing a stored job, with a preview of its schedule.

import { call, get, jobPath, may, session } from "./api.js";
import { fill, h, newestOnly, toast } from "./dom.js";
import { action, card, empty, jobLink, when, withCode } from "./parts.js";

/** The keys that have a field of their own, with its label and a hint. All others go in `more`. */
const FIELDS = {
  schedule: [
    "Schedule",
    "Such as `30 2 * * mon-fri`, `every 15 minutes` or `@manual`. One to a line.",
  ],
  command: ["Command", "For `/bin/sh`. A JSON array of words is run with no shell."],
  description: ["Description", ""],
  timezone: ["Time zone", "Such as `Europe/Berlin`. Empty for the host's."],
  timeout: ["Timeout", "Such as `30m`. Empty for none."],
  more: ["Other keys", 'Those of a job file, as JSON: `{"retry": {"attempts": 3}}`'],
};

/** @param {string} text */
const linesOf = (text) =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

/** @param {string} text */
function wordsIn(text) {
  try {
    const words = JSON.parse(text);
    return Array.isArray(words) && words.length && words.every((word) => typeof word === "string")
      ? words
      : null;
  } catch {
    return null;
  }
}

/** @param {Record<string, any>} stored */
function toTexts({ schedule = [], command = "", ...others }) {
  const own = ([key, value]) => key in FIELDS && typeof value === "string";
  const more = Object.entries(others).filter((entry) => !own(entry));
  return {
    ...Object.fromEntries(Object.entries(others).filter(own)),
    schedule: [schedule].flat().join("\n"),
    command: Array.isArray(command) ? JSON.stringify(command) : command,
    more: more.length ? JSON.stringify(Object.fromEntries(more), null, 2) : "",
  };
}

/** @param {Record<string, string>} texts */
function toSettings({ schedule, command, more, ...others }) {
  const lines = linesOf(schedule);
  const given = Object.entries(others)
    .map(([key, text]) => [key, text.trim()])
    .filter(([, text]) => text);
  return {
    ...JSON.parse(more.trim() || "{}"),
    ...Object.fromEntries(given),
    ...(lines.length ? { schedule: lines.length > 1 ? lines : lines[0] } : {}),
    command: wordsIn(command) ?? command,
  };
}

/**
 * @param {string | undefined} name
 * @param {any} shown
 */
function form(name, { stored = {}, transient = false }) {
  const [texts, preview, fault, newest] = [
    toTexts(stored),
    h("div.padded", { "aria-live": "polite" }),
    h("p.fault", { role: "alert" }),
    newestOnly(),
  ];
  const input = (/** @type {string} */ key) =>
    h(
      { schedule: "textarea.mono", command: "textarea.mono", more: "textarea.mono" }[key] ??
        "input",
      {
        id: key,
        rows: key === "schedule" ? 2 : 4,
        spellcheck: "false",
        required: key === "command",
        "aria-describedby": `${key}-hint`,
      },
    );
  const inputs = Object.fromEntries(
    Object.keys(FIELDS).map((key) => [key, Object.assign(input(key), { value: texts[key] ?? "" })]),
  );
  const field = (/** @type {any} */ input, /** @type {string[]} */ [label, hint]) =>
    h(
      "div.field",
      h("label", { for: input.id }, label),
      input,
      h("div.sub", { id: `${input.id}-hint` }, withCode(hint)),
    );
  const naming = h("input", {
    id: "name",
    required: true,
    autocomplete: "off",
    "aria-describedby": "name-hint",
  });
  const user = session.me.token.user;

  function oninput() {
    const query = {
      schedule: linesOf(inputs.schedule.value),
      timezone: inputs.timezone.value.trim() || null,
      job: name ?? `user/${user}/${naming.value.trim()}`,
      count: 6,
    };
    const list = ({ words, timezone, times }) => {
      const there = new Intl.DateTimeFormat(undefined, {
        weekday: "short",
        day: "numeric",
        month: "short",
        year: "numeric",
        hour: "2-digit",
        minute: "2-digit",
        second: "2-digit",
        hourCycle: "h23",
        timeZone: timezone === "localtime" ? undefined : timezone,
      });
      return [
        h("strong", words),
        h("div.sub", timezone),
        h(
          "ol.times",
          times.map((time) => h("li", h("span", there.format(new Date(time))), when(time))),
        ),
      ];
    };
    const content = query.schedule.length
      ? get("v1/next", query)
          .then(list)
          .catch((error) => h("p.fault", withCode(error.message)))
      : Promise.resolve(h("p.faint", "Type a schedule to see its next times."));
    newest(content, (content) => fill(preview, content));
  }

  async function onsubmit(/** @type {Event} */ event) {
    event.preventDefault();
    try {
      const body = {
        settings: toSettings(
          Object.fromEntries(Object.entries(inputs).map(([key, input]) => [key, input.value])),
        ),
        transient,
      };
      const { job } = await (name
        ? call("PUT", jobPath(name), body)
        : call("POST", "v1/jobs", { name: naming.value.trim(), ...body }));
      toast(`Saved ${job.name}.`);
      location.hash = jobLink(job.name);
    } catch (error) {
      fill(
        fault,
        error instanceof SyntaxError ? `Other keys: ${error.message}` : withCode(error.message),
      );
    }
  }

  async function remove() {
    if (!confirm(`Delete ${name}? Its history stays.`)) return;
    await call("DELETE", jobPath(name));
    location.hash = "#/";
    return `Deleted ${name}.`;
  }

  oninput();
  const buttons = h(
    "div.row",
    h("button.primary", "Save"),
    h("a.button", { href: name ? jobLink(name) : "#/" }, "Cancel"),
    name && action("Delete", "jobs:write", remove, { style: "danger" }),
  );
  const fields = [
    !name && field(naming, ["Name", `It becomes \`user/${user}/NAME\`, and runs as ${user}.`]),
    Object.entries(FIELDS).map(([key, about]) => field(inputs[key], about)),
  ];
  return h(
    "div.pair.loose",
    card(null, h("form.padded.stack", { onsubmit, oninput }, fields, fault, buttons)),
    card("Next runs", preview),
  );
}

/** @type {import("./app.js").Page} */
export default function show(main, [name]) {
  const slot = h("div");
  main.append(h("div.heading", h("h1", name ? `Edit ${name}` : "New job")), slot);
  // What has been typed is never replaced.
  return async () => {
    const shown = name && !slot.firstChild ? await get(jobPath(name)) : {};
    if (slot.firstChild) return;
    const advice = shown.job?.source.includes("/var/lib/cronward/jobs/")
      ? ["Change it with ", h("code", "cronctl add"), "."]
      : ["Edit ", h("code", `${shown.job?.source}:${shown.job?.line}`), "."];
    /** @type {false | [string, any]} */
    const refusal =
      shown.stored === null
        ? ["This job is read-only here", advice]
        : !may("jobs:write") && ["You cannot store jobs", "That needs the scope jobs:write."];
    slot.append(refusal ? card(null, empty(refusal[0], refusal[1])) : form(name, shown));
  };
}
