// The open items. In a takeover they are ticked one by one, and then the run is handed back.

import { announce } from "../announcer.js";
import { h, redraw } from "../dom.js";
import { foreign, rich, t } from "../i18n.js";
import { icon } from "../icons.js";
import { button } from "../parts.js";
import { causeInWords, stuckCount, stuckInWords } from "./names.js";
import { hasNextPass } from "./next-pass.js";
import { newRequestId } from "./requests.js";

const STUCK_SHOWN = 5;

const itemWords = (name, more) =>
  h("span.item-words", h("span.item-name", name), " ", more && h("span.item-problem", more));

export function stuckItems(card, status) {
  const stuck = card.items.filter((item) => item.id !== "failure");
  return [
    stuck.length > 0 && itemList(card.kind !== "stuck" && stuckInWords(status), stuck, stuckCount(status)),
    status.waitsForOwed && h("p.caution", icon("info"), t("card.waitsForOwed")),
  ];
}

export const notRedoneItems = ({ items, count }, needsTitle) =>
  itemList(needsTitle && t("card.notRedone", { count }), items, count);

function itemList(title, items, count) {
  const name = ({ label, owed }) => [foreign(label), owed && [" ", h("span.pill.tone-warn", t("action.owed"))]];
  const item = (each) => h("li", { key: each.id }, itemWords(name(each), each.problem && foreign(each.problem)));
  return h(
    "div.stuck",
    title && h("h3", title),
    h("ul", items.slice(0, STUCK_SHOWN).map(item)),
    count > STUCK_SHOWN && h("p.small", t("card.moreStuck", { count: count - STUCK_SHOWN })),
  );
}

export class Checklist {
  #page;
  /** The ticks that are on their way. */
  #ticking = new Map();

  constructor(page) {
    this.#page = page;
  }

  async #tick(id, handled) {
    const { run, requests } = this.#page;
    if (this.#ticking.has(id) || requests.pending) return redraw();
    this.#ticking.set(id, handled);
    requests.error = null;
    redraw();
    try {
      await requests.send("handle", { id, handled, requestId: newRequestId(), ifFailure: run.view.card.id });
      announce(this.#progress(), { seen: false });
    } catch (error) {
      requests.error = error;
    }
    this.#ticking.delete(id);
    redraw();
  }

  #progress() {
    const { handled, openItems } = this.#page.run.status;
    return t("checklist.progress", { done: handled.length, count: openItems.length });
  }

  #item({ id, label, problem, handled }, card) {
    const { run } = this.#page;
    const onchange = (event) => this.#tick(id, event.target.checked);
    const box = h("input", {
      type: "checkbox",
      checked: this.#ticking.get(id) ?? handled,
      disabled: !run.mayChange,
      onchange,
    });
    const words =
      id === "failure" ? itemWords(causeInWords(card)) : itemWords(foreign(label), problem && foreign(problem));
    return h("li", { key: id }, h("label.option", box, words));
  }

  view() {
    const { run, requests, sheet } = this.#page;
    const { card, status } = run.view;
    const { openCommand } = status.agent;
    const disabled = !run.can("hand-back") || this.#ticking.size > 0 || Boolean(requests.pending);
    const needsAsking = status.failure || hasNextPass(status);
    const onclick = () => (needsAsking ? sheet.open("hand-back") : requests.choose("hand-back"));
    return h(
      "div.checklist",
      card.items.length > 0 &&
        h(
          "ul",
          { "aria-label": t("checklist.title") },
          card.items.map((item) => this.#item(item, card)),
        ),
      openCommand && h("p.small.muted", rich("checklist.open", { command: h("code", foreign(openCommand)) })),
      h(
        "div.hand-back",
        run.mayChange &&
          button(
            { id: "choose-hand-back", class: "button primary", disabled, onclick },
            icon("play"),
            t("do.hand-back"),
          ),
        card.items.length > 0 && h("span.muted", this.#progress()),
      ),
    );
  }
}
