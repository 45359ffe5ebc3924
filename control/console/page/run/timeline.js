// What the run did and what people asked of it, newest first. An action opens to its diff.

import { h, redraw } from "../dom.js";
import { clockTime, dateTime, foreign, rich, t } from "../i18n.js";
import { icon } from "../icons.js";
import { button, empty, errorInWords, loaded, problem } from "../parts.js";
import { Resource } from "../resource.js";
import { badge } from "../standing.js";
import { diffView, isEmpty } from "./diff.js";
import { checkpointName, summaryInWords } from "./names.js";
import { remarksOf, requestInWords } from "./who.js";

const LOOKS = {
  done: ["good", "check"],
  running: ["busy", "spinner"],
  failed: ["bad", "cross"],
  unknown: ["warn", "info"],
  reverting: ["busy", "spinner"],
  reverted: ["plain", "undo"],
  stuck: ["warn", "alert"],
  owed: ["warn", "retry"],
  waiting: ["warn", "question"],
  rejected: ["plain", "stop"],
  expired: ["plain", "clock"],
  withdrawn: ["plain", "stop"],
};

const keyOf = (entry) => `${entry.type} ${entry.id}`;

/** A revert passes over an action that has no recorded change, which says nothing of what that did elsewhere. */
function stateOf({ status, outcome, empty, owed, approval }) {
  if (approval && approval.status !== "approved") return approval.status === "due" ? "waiting" : approval.status;
  if (status === "done" || (empty && status === "reverted")) return outcome === "ok" ? "done" : outcome;
  return owed && status === "stuck" ? "owed" : status;
}

export class Timeline {
  #page;
  /** The diffs of the actions that are open. */
  #diffs = new Map();
  /** Entries are shown down to this position, once the reader has asked for more or opened one. */
  #floor = null;
  #older = new Resource();
  #shown = [];
  /** The entries whose reverts were offered before the pending request. Those keep their places, disabled. */
  #offered = new Set();

  constructor(page) {
    this.#page = page;
  }

  /** Older pages are read again as the run changes, since a revert reaches them too. */
  async #loadOlder({ timeline }, floor) {
    let { entries, before, requests } = timeline;
    while (before !== null && before > floor) {
      const page = await this.#page.run.get("timeline", { before });
      [entries, before] = [[...page.entries, ...entries], page.before];
      requests = page.requests;
    }
    return { entries, before, requests };
  }

  #entries() {
    const { view, status } = this.#page.run;
    const { timeline } = view;
    if (this.#floor === null || timeline.before === null || timeline.before <= this.#floor) return timeline;
    const { data } = this.#older.want(`${status.version} ${this.#floor}`, () => this.#loadOlder(view, this.#floor));
    const newest = new Set(timeline.entries.map(keyOf));
    const older = (data?.entries ?? this.#shown).filter((entry) => !newest.has(keyOf(entry)));
    const requests = new Map([...(data?.requests ?? []), ...timeline.requests].map((each) => [each.id, each]));
    return {
      entries: [...older, ...timeline.entries],
      before: (data ?? timeline).before,
      requests: [...requests.values()],
    };
  }

  #toggle(action) {
    if (!this.#diffs.delete(action.id)) this.#diffs.set(action.id, new Resource());
    this.#floor = Math.min(this.#floor ?? Infinity, action.position);
    redraw();
  }

  #isOffered(entry, isValid) {
    const { run, requests } = this.#page;
    if (!requests.pending) this.#offered[isValid && run.view.mayRevert ? "add" : "delete"](keyOf(entry));
    return run.mayChange && this.#offered.has(keyOf(entry));
  }

  #revertButton(command, selector, iconName, words) {
    const { requests, sheet } = this.#page;
    const attributes = {
      class: "button quiet",
      disabled: Boolean(requests.pending),
      onclick: () => sheet.open(command, selector),
    };
    return button(attributes, icon(iconName), words);
  }

  #action(action) {
    const { agent } = this.#page.run.status;
    // A launch that ends in a question or a limit has not failed, and by itself it has changed nothing.
    if (agent.name && !action.tool && action.empty)
      return marker(action, "play", t("timeline.launch"), action.startedAt);
    const state = stateOf(action);
    const isOpen = this.#diffs.has(action.id);
    const [tone, iconName] = LOOKS[state];
    return h(
      `li.entry.action.action-${state}`,
      { key: keyOf(action), tabindex: -1 },
      button(
        { class: "entry-row", "aria-expanded": isOpen, onclick: () => this.#toggle(action) },
        badge(tone, iconName),
        h(
          "span.entry-words",
          h("span.entry-label", foreign(action.label)),
          " ",
          h("span.entry-summary", this.#summary(action)),
        ),
        " ",
        h(
          "span.entry-side",
          h("span", { class: state === "done" ? "unseen" : `pill tone-${tone}` }, t(`action.${state}`)),
          " ",
          time(action.startedAt),
        ),
        icon("forward"),
      ),
      isOpen && this.#opened(action),
    );
  }

  #summary(action) {
    const { inWorkflow, closed } = this.#page.run.status;
    if (action.empty && !action.summary) return !inWorkflow && t("action.noChanges");
    return summaryInWords(action, closed);
  }

  #opened(action) {
    const { run } = this.#page;
    if (action.empty)
      return h("div.entry-body", h("p.muted", t(run.status.inWorkflow ? "action.emptyStep" : "action.empty")));
    const edition = JSON.stringify([action, action.outcome === "running" && run.view.stamp]);
    const diff = this.#diffs.get(action.id).want(edition, () => run.get("diff", { action: action.id }));
    const mayUndo = this.#isOffered(action, action.canUndo);
    const byPath = mayUndo && this.#page.undoByPath({ action: action.id });
    return h(
      "div.entry-body",
      action.problem && h("p.caution", icon("alert"), foreign(action.problem)),
      !action.reversible && !action.problem && h("p.caution", icon("info"), t("action.irreversible")),
      loaded(diff, (data) =>
        isEmpty(data) ? h("p.muted", t("diff.none")) : diffView(data, data.files.length > 1 && byPath),
      ),
      mayUndo && this.#revertButton("undo", { action: action.id }, "undo", t("timeline.undo")),
    );
  }

  /** The card offers the bare rollback. */
  #checkpoint(checkpoint) {
    const { rollback: bare } = this.#page.run.view;
    const offersRollback = this.#isOffered(checkpoint, checkpoint.canRollBack && checkpoint.id !== bare?.id);
    const words = rich("timeline.checkpoint", { checkpoint: checkpointName(checkpoint) });
    const rollback =
      offersRollback && this.#revertButton("rollback", { to: checkpoint.id }, "rollback", t("timeline.rollback"));
    return marker(checkpoint, "flag", words, checkpoint.at, rollback);
  }

  #entry(entry) {
    if (entry.type === "action") return this.#action(entry);
    if (entry.type === "checkpoint") return this.#checkpoint(entry);
    return marker(entry, "person", [requestInWords(entry), " ", remarksOf(entry)], entry.at);
  }

  view() {
    const { entries, before, requests } = this.#entries();
    this.#shown = entries;
    const showOlder = () => {
      this.#floor = before - 1;
      this.#older.reload();
    };
    const newestFirst = withRequests(entries, requests, before === null).reverse();
    return h(
      "div.timeline.surface",
      { tabindex: -1 },
      !this.#page.run.status.actionCount && empty("clock", t("timeline.none")),
      h(
        "ol",
        newestFirst.map((entry) => this.#entry(entry)),
      ),
      this.#older.error && problem(errorInWords(this.#older.error)),
      before !== null && button({ class: "button quiet wide", onclick: showOlder }, t("timeline.older")),
    );
  }
}

/** Places each request before the first entry that began after it. Those of older pages wait for their page. */
function withRequests(entries, requests, isFromStart) {
  const timeOf = (entry) => Date.parse(entry.startedAt ?? entry.at);
  const earliest = isFromStart || !entries.length ? 0 : timeOf(entries[0]);
  const left = requests.filter((each) => timeOf(each) >= earliest).map((each) => ({ ...each, type: "request" }));
  const merged = [];
  for (const entry of entries) {
    while (left.length && timeOf(left[0]) < timeOf(entry)) merged.push(left.shift());
    merged.push(entry);
  }
  return [...merged, ...left];
}

function marker(entry, iconName, words, at, choice) {
  const row = h(
    "div.entry-row",
    badge("plain", iconName),
    h("span.entry-words", words),
    h("span.entry-side", time(at)),
  );
  return h("li.entry.marker", { key: keyOf(entry), tabindex: -1 }, row, choice);
}

const time = (at) => h("time", { datetime: at, title: dateTime(at) }, clockTime(at));
