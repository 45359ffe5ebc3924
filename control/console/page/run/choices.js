// The buttons of the card, and of a healthy run.

import { h } from "../dom.js";
import { has, t } from "../i18n.js";
import { icon } from "../icons.js";
import { button } from "../parts.js";
import { hasNextPass } from "./next-pass.js";
import { offersOf, resumesOnlyWithForce } from "./offers.js";

export class Choices {
  #page;
  #resting = null;

  constructor(page) {
    this.#page = page;
  }

  /** While a request is carried out, the choices from before it keep their places, disabled. */
  #offers() {
    const { run, requests } = this.#page;
    if (!requests.pending) this.#resting = run.view;
    return offersOf(this.#resting ?? run.view);
  }

  #choose(command) {
    const { run, requests, sheet } = this.#page;
    const needsAsking = command === "takeover" ? run.isAtWork : hasNextPass(run.status);
    if (command === "answer") document.querySelector(".composer textarea").focus();
    else if (["retry", "resume", "takeover"].includes(command) && !needsAsking) requests.choose(command);
    else sheet.open(command);
  }

  #button(command, attributes, ...children) {
    const disabled = Boolean(this.#page.requests.pending) || attributes.disabled;
    return button(
      { key: command, id: `choose-${command}`, onclick: () => this.#choose(command), ...attributes, disabled },
      children,
    );
  }

  #tile({ command, icon: iconName, hint, leads, disabled }) {
    const words = h("span.choice-words", h("span.choice-name", t(`do.${command}`)), " ", h("span.choice-hint", hint));
    return this.#button(command, { class: leads ? "choice primary" : "choice", disabled }, icon(iconName), words);
  }

  /** Why a failure cannot be retried. A reader who may change nothing is told too. */
  #noRetry() {
    const { run, requests } = this.#page;
    const { status, retry: foreseen } = this.#resting ?? run.view;
    // Only a workflow's own code knows that a step was undone in part, so that shows when a retry is refused.
    const retry =
      requests.error?.code === "unsafe" && run.can("retry") ? { refusal: "unsafe", canForce: true } : foreseen;
    if (!status.failure || status.closed || status.machine?.away || !has(`retry.${retry.refusal}`)) return null;
    const force = run.mayChange && retry.canForce && this.#button("force", { class: "button quiet" }, t("do.force"));
    return h("div.no-retry", h("p", t(`retry.${retry.refusal}`)), force);
  }

  /** Why a held workflow cannot simply be resumed. */
  #noResume() {
    const { run } = this.#page;
    if (!resumesOnlyWithForce((this.#resting ?? run.view).status)) return null;
    const force = run.mayChange && this.#button("forceResume", { class: "button quiet" }, t("do.forceResume"));
    return h("div.no-retry", h("p", t("resume.unsafe")), force);
  }

  view() {
    const { run, workspace } = this.#page;
    const { main, others, ends } = this.#offers();
    if (!run.mayChange) return [this.#noRetry(), this.#noResume()];
    const lesser = [
      others.map((name) => this.#button(name, { id: `also-${name}`, class: "button quiet" }, t(`do.${name}`))),
      workspace.button(),
      ends.map((end) => this.#button(end, { class: "button quiet" }, t(`do.${end}`))),
    ];
    return h(
      "div.choices",
      { role: "group", "aria-label": t("card.choices") },
      main.length > 0 &&
        h(
          "div.tiles",
          main.map((offer) => this.#tile(offer)),
        ),
      this.#noRetry(),
      this.#noResume(),
      lesser.flat().some(Boolean) && h("div.lesser", lesser),
    );
  }
}
