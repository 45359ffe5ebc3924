// The list of runs.

import { focusOn, h, redraw } from "./dom.js";
import { ago, foreign, number, rich, t } from "./i18n.js";
import { icon } from "./icons.js";
import { Feed } from "./live.js";
import { button, dotted, empty, errorInWords, form, loading, problem } from "./parts.js";
import { linkTo, replaceRoute } from "./route.js";
import { badge, pill, standingOf } from "./standing.js";

const TYPING_PAUSE = 200;

/** Where the list was left, so that the way back from a run leads there. */
let last = { route: {} };

export const linkToList = () => linkTo(last.route);

export function forgetList() {
  last = { route: {} };
}

export class RunsPage {
  key = "runs";
  #search;
  #answer = null;
  #answered = { search: "", pages: [] };
  #feed;
  #typing;
  /** The scroll position and the row from which a run was opened, until they have been returned to. */
  #returningTo;

  constructor(route) {
    this.#search = route.search ?? "";
    this.#returningTo = linkTo(route) === linkToList() && last.left;
    this.#follow(route.pages?.split(",") ?? []);
  }

  get trouble() {
    return this.#answer && !this.#feed.error?.isRefusal && this.#feed.error;
  }

  title = () => (this.#answer?.needPerson ? `(${number(this.#answer.needPerson)}) ` : "") + t("runs.title");

  leave() {
    clearTimeout(this.#typing);
    this.#feed?.stop();
  }

  /** `pages` has the token of each page after the first, up to the one to show. */
  #follow(pages) {
    this.leave();
    const search = this.#search.trim();
    last = { route: { search, pages: pages.join(",") } };
    replaceRoute(last.route);
    this.#feed = new Feed("runs", { search, page: pages.at(-1) }, (answer) => {
      [this.#answer, this.#answered] = [answer, { search, pages }];
      this.#returnToPlace();
    });
  }

  #returnToPlace() {
    if (!this.#returningTo) return;
    const { top, row } = this.#returningTo;
    this.#returningTo = null;
    redraw(() => {
      window.scrollTo(0, top);
      document.getElementById(row)?.focus({ preventScroll: true });
    });
  }

  #type(text) {
    this.#search = text;
    replaceRoute({ search: text.trim() });
    clearTimeout(this.#typing);
    this.#typing = setTimeout(() => this.#follow([]), TYPING_PAUSE);
    redraw();
  }

  #turnTo(pages) {
    this.#follow(pages);
    window.scrollTo(0, 0);
    focusOn("main", { preventScroll: true });
  }

  view() {
    const field = {
      type: "search",
      "aria-label": t("runs.search"),
      placeholder: t("runs.search"),
      value: this.#search,
    };
    const input = h("input", { ...field, autocapitalize: "off", oninput: (event) => this.#type(event.target.value) });
    const search = form("search", () => this.#follow([]), icon("search"), input);
    return h(
      "div.runs",
      h("div.runs-head", h("h1", t("runs.title")), search),
      this.#results(),
      this.#answer && this.#paging(),
    );
  }

  #results() {
    const { error } = this.#feed;
    if (error && (error.isRefusal || !this.#answer)) return problem(errorInWords(error));
    if (!this.#answer) return loading();
    const leftOut = this.#answer.notListed.map((reason) => problem([t("runs.notListed"), " ", foreign(reason)]));
    return [leftOut, this.#listed()].flat();
  }

  #listed() {
    const { runs, needPerson, notListed } = this.#answer;
    const { search, pages } = this.#answered;
    if (!runs.length && search) return empty("search", rich("runs.noMatch", { search }), h("p", t("runs.searchHelp")));
    if (!runs.length && pages.length) return empty("check", t("runs.noMore"));
    if (!runs.length && !notListed.length) {
      return empty("undo", t("runs.none"), h("p", t("runs.noneHelp")), h("code", "takeback run -- COMMAND"));
    }
    const urgent = runs.filter((run) => run.needsPerson);
    const others = runs.filter((run) => !run.needsPerson);
    const isCalm = !urgent.length && !search && !pages.length && !runs.some((run) => run.standing === "notRedone");
    return [
      isCalm && !notListed.length && h("p.all-well", badge("good", "check"), t("runs.allWell")),
      group(t("runs.needPerson"), urgent, !search && h("span.pill.tone-bad", number(needPerson))),
      group(t(urgent.length ? "runs.others" : "runs.newest"), others),
    ];
  }

  #paging() {
    const { pages } = this.#answered;
    const { next } = this.#answer;
    if (!next && !pages.length) return null;
    const earlier = { class: "button", disabled: !pages.length, onclick: () => this.#turnTo(pages.slice(0, -1)) };
    const later = { class: "button", disabled: !next, onclick: () => this.#turnTo([...pages, next]) };
    return h(
      "nav.paging",
      { "aria-label": t("runs.pages") },
      button(earlier, icon("back"), t("runs.previous")),
      h("span.muted", t("runs.page", { number: pages.length + 1 })),
      button(later, t("runs.next"), icon("forward")),
    );
  }
}

function group(title, runs, count) {
  return runs.length > 0 && h("section.group", h("h2", title, count), h("ul.surface", runs.map(row)));
}

/** An id may be used again. The newest row with it is known by it, so that the focus follows a run between groups. */
function row(run, index, runs) {
  const id =
    runs.findIndex((each) => each.runId === run.runId) === index ? `run:${encodeURIComponent(run.runId)}` : null;
  const standing = standingOf(run);
  const folder = run.workspace?.split("/").findLast(Boolean);
  return h(
    "li",
    { key: id },
    h(
      "a.run-row",
      { id, href: linkTo({ run: run.runId }), onclick: () => (last.left = { top: window.scrollY, row: id }) },
      badge(standing.tone, standing.icon),
      h("span.run-label", foreign(run.label || run.runId)),
      dotted(
        "span.run-origin",
        run.failed && standing.name !== "failed" && t("standing.failed"),
        folder && foreign(folder),
        t(`way.${run.way}`),
        run.label && foreign(run.runId),
      ),
      pill(standing),
      h("span.run-age", ago(run.startedAt)),
    ),
  );
}
