// The pictures on a job's page.

import { h } from "./dom.js";
import { empty, full, jobLink, length, tone, took } from "./parts.js";

/** @param {any[]} runs newest first */
export function durations(runs) {
  const timed = runs.filter((run) => took(run) !== null).reverse();
  if (!timed.length) return empty("No runs yet", "Their durations will show here.");

  const [most, slots, base, height] = [
    Math.max(...timed.map(took), 0.001),
    Math.max(timed.length, 30),
    190,
    175,
  ];
  const bars = timed.map((run, index) => {
    const tall = Math.max(3, (took(run) / most) * height);
    const place = {
      x: `${((slots - timed.length + index + 0.15) * 100) / slots}%`,
      width: `${70 / slots}%`,
      y: base - tall,
      height: tall,
      rx: 2,
    };
    return h(
      "svg:a",
      { href: jobLink(run.job, run.id), tabindex: -1 },
      h(
        `rect.${tone(run.outcome)}`,
        place,
        h("title", `${run.outcome} after ${length(took(run))}, ${full(run.started)}`),
      ),
    );
  });
  const levels = [0, 0.5, 1].map((part) => base - part * height);
  const scale = h(
    "svg.scale",
    [0.5, 1].map((part) =>
      h(
        "text",
        { x: "90%", y: base - part * height + 4, "text-anchor": "end" },
        length(most * part),
      ),
    ),
  );
  const label = `${timed.length} runs; the longest took ${length(most)}`;
  return h(
    "div.chart",
    scale,
    h(
      "svg",
      { role: "img", "aria-label": label },
      levels.map((y) => h("line.grid", { x1: 0, x2: "100%", y1: y, y2: y })),
      bars,
    ),
  );
}

const [WIDTH, HEIGHT, ACROSS, DOWN] = [156, 48, 224, 64];

/**
 * Each step stands one column after the last that it waits for.
 * @param {any[]} steps
 * @param {string} current
 */
export function workflow(steps, current) {
  const [byName, places, filled] = [new Map(steps.map((step) => [step.name, step])), new Map(), []];
  /** @type {(step: any) => {column: number, x: number, y: number}} */
  function place(step) {
    if (!places.has(step.name)) {
      places.set(step.name, { column: 0, x: 0, y: 0 });
      const column =
        Math.max(-1, ...before(step).map(({ job }) => place(byName.get(job)).column)) + 1;
      filled[column] = (filled[column] ?? 0) + 1;
      places.set(step.name, { column, x: 2 + column * ACROSS, y: 2 + (filled[column] - 1) * DOWN });
    }
    return places.get(step.name);
  }
  const before = (/** @type {any} */ step) => step.after.filter(({ job }) => byName.has(job));
  steps.forEach(place);

  const edges = steps.flatMap((step) =>
    before(step).map(({ job, ending }) => {
      const [from, to] = [places.get(job), places.get(step.name)];
      const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
      const curve = `M${x1} ${y1}C${x1 + 34} ${y1} ${x2 - 34} ${y2} ${x2} ${y2}m-6 -4l6 4l-6 4`;
      return h(
        ending === "success" ? "path.edge" : "path.edge.unusual",
        { d: curve },
        h("title", `after ${job}: ${ending}`),
      );
    }),
  );
  const nodes = steps.map((step) => {
    const [{ x, y }, short] = [place(step), step.name.split("/").at(-1)];
    const unusual = [...new Set(step.after.map(({ ending }) => ending))].filter(
      (ending) => ending !== "success",
    );
    return h(
      step.name === current ? "svg:a.node.current" : "svg:a.node",
      { href: jobLink(step.name) },
      h("title", step.name),
      h("rect.box", { x, y, width: WIDTH, height: HEIGHT, rx: 8 }),
      h(`rect.${tone(step.outcome)}`, { x: x + 12, y: y + 13, width: 8, height: 8, rx: 4 }),
      h(
        "text.label",
        { x: x + 28, y: y + 21 },
        short.length > 16 ? `${short.slice(0, 15)}…` : short,
      ),
      h(
        "text",
        { x: x + 28, y: y + 37 },
        step.outcome ?? "no run",
        unusual.length > 0 && ` · on ${unusual[0]}`,
      ),
    );
  });
  return h(
    "div.scroll.padded",
    h(
      "svg",
      {
        width: (filled.length - 1) * ACROSS + WIDTH + 4,
        height: (Math.max(...filled) - 1) * DOWN + HEIGHT + 4,
      },
      edges,
      nodes,
    ),
  );
}
