// Which page shows, who is signed in, and keeping the page up to date.

import { events, get, may, session, signIn, signOut, sleep } from "./api.js";
import { fill, h } from "./dom.js";
import { card, empty, relative } from "./parts.js";

/**
 * A page builds itself in `main`, and returns what loads its data, at first and after each change.
 * @typedef {(main: HTMLElement, words: string[], left: AbortSignal) => () => Promise<unknown>} Page
 * @type {Record<string, () => Promise<{default: Page}>>}
 */
const PAGES = {
  "": () => import("./overview.js"),
  timeline: () => import("./timeline.js"),
  letters: () => import("./letters.js"),
  job: () => import("./job.js"),
  edit: () => import("./editor.js"),
};

const byId = (/** @type {string} */ id) => document.getElementById(id);
const main = byId("main");
let page = { leave: new AbortController(), load: /** @type {() => Promise<unknown>} */ (null) };
let isStale = false;

/** @param {string} [why] */
async function askToSignIn(why) {
  page.leave.abort();
  session.me = page.load = null;
  byId("pages").hidden = byId("account").hidden = byId("outage").hidden = true;
  (await import("./sign-in.js")).default(main, why, route);
}

/** @param {any} error */
function explain(error) {
  if (error.status === 401) return askToSignIn(session.me ? "Your session has ended." : undefined);
  const isOutage = error.status === 0 || error.status >= 500;
  byId("outage").hidden = !isOutage;
  byId("outage").textContent = `Out of date: ${error.message}. Trying again…`;
  if (isOutage) return void sleep(2000).then(() => (isStale = true));
  page.load = null;
  fill(
    main,
    card(
      null,
      empty(
        error.status === 404 ? "Not found" : "This cannot be shown",
        error.message,
        h("br"),
        h("a", { href: "#/" }, "Back to the overview"),
      ),
    ),
  );
}

async function refresh() {
  const { load, leave } = page;
  if (!load) return;
  try {
    await load();
    byId("outage").hidden = true;
  } catch (error) {
    if (!leave.signal.aborted) explain(error);
  }
}

/** @returns {Promise<void>} */
async function route() {
  page.leave.abort();
  const own = (page = { leave: new AbortController(), load: null });
  try {
    const [name = "", ...words] = location.hash.split("/").slice(1).map(decodeURIComponent);
    if (name === "sign-in") {
      history.replaceState(null, "", "#/");
      session.me = null;
      return await signIn({ code: words[0] ?? "" }).then(route, (error) =>
        askToSignIn(error.message),
      );
    }
    if (!Object.hasOwn(PAGES, name))
      throw Object.assign(new Error("There is no such page."), { status: 404 });
    const [module, me] = await Promise.all([PAGES[name](), session.me ?? get("v1/whoami")]);
    if (own !== page) return;

    session.me = me;
    byId("pages").hidden = byId("account").hidden = false;
    [byId("host").textContent, byId("who").textContent] = [me.host, me.name];
    for (const link of byId("pages").children)
      link.ariaCurrent = link.getAttribute("href") === `#/${name}` ? "page" : null;
    main.replaceChildren();
    own.load = module.default(main, words, own.leave.signal);
    document.title = `${main.querySelector("h1")?.textContent} · ${me.host} · cronward`;
    await refresh();
  } catch (error) {
    own.load = route;
    explain(
      error instanceof TypeError ? { status: 0, message: "cronward-web cannot be reached" } : error,
    );
  }
}

/** A hidden tab holds no stream: a browser allows only six connections to one server. */
async function follow() {
  for (; ; await sleep(session.me ? 1000 : 100)) {
    if (!session.me || document.hidden || !may("runs:read")) continue;
    const hidden = new AbortController();
    document.addEventListener("visibilitychange", () => hidden.abort(), { signal: hidden.signal });
    try {
      for await (const { name } of events("v1/events", {}, hidden.signal)) {
        byId("live").textContent = name === "error" ? "" : "Live";
        isStale = true;
      }
    } catch {
      // The next refresh says what is wrong.
    }
    hidden.abort();
    byId("live").textContent = "";
    isStale = true;
  }
}

/** However busy the host is, the page loads at most twice a second. */
async function keepFresh() {
  for (let round = 1; ; round++) {
    await sleep(500);
    if (document.hidden) continue;
    for (const time of document.querySelectorAll("time")) {
      if (time.textContent !== relative(time.dateTime)) time.textContent = relative(time.dateTime);
    }
    if (isStale || round % 30 === 0) {
      isStale = false;
      await refresh();
    }
  }
}

addEventListener("hashchange", () =>
  route().then(() => main.contains(document.activeElement) || main.focus({ preventScroll: true })),
);
addEventListener("stale", refresh);
addEventListener("keydown", (event) => {
  const search = /** @type {HTMLElement} */ (document.querySelector("input[type=search]"));
  if (event.key === "/" && search && !document.activeElement.matches("input, textarea")) {
    event.preventDefault();
    search.focus();
  }
});
byId("skip").addEventListener("click", () => main.focus());
byId("sign-out").addEventListener("click", () => signOut().finally(() => location.reload()));
route();
follow();
keepFresh();
