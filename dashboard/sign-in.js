// The page for whoever is not signed in.

import { signIn } from "./api.js";
import { h } from "./dom.js";
import { withCode } from "./parts.js";

/**
 * @param {HTMLElement} main
 * @param {string | undefined} why
 * @param {() => void} onSignedIn
 */
export default function show(main, why, onSignedIn) {
  const fault = h("p.fault", { role: "alert" }, why && withCode(why));
  const input = h("input", {
    id: "token",
    type: "password",
    autocomplete: "off",
    required: true,
    placeholder: "cw_…",
  });
  function onsubmit(/** @type {Event} */ event) {
    event.preventDefault();
    signIn({ token: input.value.trim() }).then(
      onSignedIn,
      (error) => (fault.textContent = error.message),
    );
  }

  document.title = "Sign in · cronward";
  main.replaceChildren(
    h(
      "section.card.narrow",
      h("h1", "Sign in"),
      fault,
      h("p", "Run this on the host, and open the link that it prints:"),
      h("pre.command", "sudo cronctl web"),
      h(
        "form",
        { onsubmit },
        h("label", { for: "token" }, "Or use a token"),
        h("div.row", input, h("button.primary", "Sign in")),
      ),
    ),
  );
}
