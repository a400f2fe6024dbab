// Runs that failed for good.

import { call, get } from "./api.js";
import { fill, h } from "./dom.js";
import { action, card, empty, jobLink, pill, table, when } from "./parts.js";

/** @param {any} letter */
function row({ run, count }) {
  const replay = async () =>
    `Replaying ${run.job} as run ${(await call("POST", `v1/runs/${run.id}/replay`)).run.id}.`;
  const dismiss = () =>
    call("DELETE", `v1/dead-letters/${run.id}`).then(() => `Dismissed run ${run.id}.`);
  return [
    [h("a.name", { href: jobLink(run.job, run.id) }, run.job), h("div.sub", run.reason)],
    pill(run.outcome),
    when(run.due),
    String(count),
    h(
      "div.actions",
      action("Replay", "dead-letters:write", replay, { key: `replay ${run.id}` }),
      action("Dismiss", "dead-letters:write", dismiss, {
        key: `dismiss ${run.id}`,
        style: "quiet",
      }),
    ),
  ];
}

/** @type {import("./app.js").Page} */
export default function show(main) {
  const list = h("div");
  main.append(
    h(
      "div.heading",
      h(
        "div",
        h("h1", "Dead letters"),
        h("p.faint", "Runs that failed for good. A replay runs one again with its due time."),
      ),
    ),
    card(null, list),
  );
  return async () => {
    const { letters, more } = await get("v1/dead-letters");
    const none = empty("No dead letters", "Nothing has failed for good.");
    fill(
      list,
      letters.length ? table(["Job", "Outcome?", "Due?", "In a row?", ""], letters.map(row)) : none,
      more && h("div.pager", h("span.faint", "Older ones show once these are dealt with.")),
    );
  };
}
