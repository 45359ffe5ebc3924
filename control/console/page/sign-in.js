// The page that asks for a link or a token.

import { h, redraw } from "./dom.js";
import { rich, t } from "./i18n.js";
import { button, form, problem } from "./parts.js";

export class SignIn {
  key = "sign-in";
  #typed = "";
  #signIn;

  constructor(signIn, wasRefused) {
    this.#signIn = signIn;
    this.wasRefused = wasRefused;
  }

  title = () => t("signIn.title");

  /** A whole link will do as well as its token. */
  #submit() {
    const typed = this.#typed.trim();
    if (typed) this.#signIn(new URLSearchParams(typed.split("#")[1]).get("token") ?? typed);
  }

  view() {
    const oninput = (event) => {
      [this.#typed, this.wasRefused] = [event.target.value, false];
      redraw();
    };
    return form(
      "sign-in.surface",
      () => this.#submit(),
      h("h1", t("signIn.title")),
      h("p.muted", rich("signIn.how", { command: h("code", "takeback console") })),
      h(
        "label.field",
        t("signIn.token"),
        h("input", {
          type: "password",
          autocomplete: "current-password",
          "aria-invalid": this.wasRefused,
          value: this.#typed,
          oninput,
        }),
      ),
      this.wasRefused && problem(t("signIn.refused")),
      button({ type: "submit", class: "button primary" }, t("signIn.submit")),
    );
  }
}
