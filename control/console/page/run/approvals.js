// The steps that wait for approval. Each has its own buttons, which decide on that step and no other.

import { h, redrawIn } from "../dom.js";
import { clockTime, foreign, rich, t, unmasked } from "../i18n.js";
import { icon } from "../icons.js";
import { button } from "../parts.js";

/** Milliseconds for which a step that has just appeared takes no press, which was meant for what stood in its place. */
const SETTLING = 1000;

export class Approvals {
  #page;
  #reasons = new Map();
  #readyAt = null;

  constructor(page) {
    this.#page = page;
  }

  view() {
    const { approvals, order } = this.#page.run.view;
    const [before, now] = [this.#readyAt, Date.now()];
    // Steps move up when one before them is decided, so each is known by its place too. A run's id can be used again.
    const keys = approvals.map(({ id }, place) => `${order[0]} ${id} ${place}`);
    this.#readyAt = new Map(keys.map((key) => [key, before?.get(key) ?? (before ? now + SETTLING : now)]));
    return (
      approvals.length > 0 &&
      h(
        "ul.approvals",
        approvals.map((approval, place) => this.#item(approval, this.#readyAt.get(keys[place]) - now)),
      )
    );
  }

  #item(approval, settlesIn) {
    const { id, label, until } = approval;
    if (settlesIn > 0) redrawIn(settlesIn);
    return h(
      "li",
      { key: id, id: `approval-${id}` },
      h("h3", { id: `approval-${id}-title` }, foreign(label)),
      argumentsView(approval.arguments),
      until && h("p.muted.small", rich("approval.until", { time: [clockTime(until)] })),
      this.#page.run.can("approve") && this.#decision(id, settlesIn > 0),
    );
  }

  #decision(id, isSettling) {
    const { requests } = this.#page;
    const oninput = ({ target }) => this.#reasons.set(id, target.value);
    const decide = (command) =>
      requests.choose(command, { action: id, reason: this.#reasons.get(id)?.trim() || undefined });
    const choice = (command, look, iconName) =>
      button(
        { class: look, disabled: isSettling || requests.pending, onclick: () => decide(command) },
        icon(iconName),
        t(`do.${command}`),
      );
    return h(
      "div.decision",
      { role: "group", "aria-labelledby": `approval-${id}-title` },
      h("label.field", t("approval.reason"), h("input", { maxlength: 500, value: this.#reasons.get(id) ?? "", oninput })),
      h("div.sheet-buttons", choice("approve", "button primary", "check"), choice("reject", "button", "cross")),
    );
  }
}

function argumentsView(given) {
  if (!given) return h("p.muted.small", t("approval.hidden"));
  if (!given.length) return h("p.muted.small", t("approval.noArguments"));
  const row = ({ name, text, cut }) => [
    h("dt", foreign(name)),
    h("dd", h("pre", unmasked(text)), cut && h("p.caution", icon("alert"), t("approval.cut"))),
  ];
  return h("dl.arguments", given.map(row));
}
