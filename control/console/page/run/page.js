// The page of one run. The window is its only scroll area.

import { announce } from "../announcer.js";
import { focusOn, h, redraw } from "../dom.js";
import { ago, foreign, rich, shortened, t, unmasked } from "../i18n.js";
import { icon } from "../icons.js";
import { button, dotted, empty, errorInWords, loaded, loading } from "../parts.js";
import { Resource } from "../resource.js";
import { linkTo, replaceRoute } from "../route.js";
import { linkToList } from "../runs.js";
import { standingOf } from "../standing.js";
import { Approvals } from "./approvals.js";
import { cardView } from "./card.js";
import { Checklist } from "./checklist.js";
import { Choices } from "./choices.js";
import { Composer } from "./composer.js";
import { diffView, isEmpty } from "./diff.js";
import { factsView } from "./facts.js";
import { Files } from "./files.js";
import { LastLine } from "./last-line.js";
import { Output } from "./output.js";
import { Requests } from "./requests.js";
import { Run } from "./run.js";
import { Sheet } from "./sheet.js";
import { Timeline } from "./timeline.js";
import { Workspace } from "./workspace.js";

const BAR_AND_A_BUTTON = 120;

export class RunPage {
  #route;
  #tabs;
  #isScrolledAway = false;
  #hasLeft = false;

  constructor(route, session) {
    this.key = `run ${route.run}`;
    this.#route = route;
    this.run = new Run(route.run, session, (before) => this.#changed(before));
    this.requests = new Requests(this.run);
    this.sheet = new Sheet(this);
    this.choices = new Choices(this);
    this.approvals = new Approvals(this);
    this.lastLine = new LastLine(this.run);
    this.checklist = new Checklist(this);
    this.workspace = new Workspace(this);
    this.composer = new Composer(this);
    window.addEventListener("scroll", this.#scrolled, { passive: true });
  }

  get trouble() {
    return this.run.view && !this.#isGone && this.run.feed.error;
  }

  get #isGone() {
    return this.run.feed.error?.code === "unknown_run";
  }

  title() {
    const { view, id } = this.run;
    return view ? `${standingOf(view).words} · ${shortened(unmasked(view.status.label || id), 60)}` : unmasked(id);
  }

  follows(route) {
    if (route.run !== this.run.id) return false;
    this.#route = route;
    // Files change without a new version of the run, so each visit reads them again.
    this.#tabs?.files.forget();
    this.#tabs?.changes.reload();
    return true;
  }

  showTab(tab) {
    if (this.#hasLeft) return;
    this.follows({ run: this.run.id, tab });
    replaceRoute(this.#route);
  }

  leave() {
    this.#hasLeft = true;
    this.run.feed.stop();
    this.requests.leave();
    window.removeEventListener("scroll", this.#scrolled);
  }

  #scrolled = () => {
    const isAway = document.querySelector(".panel-body")?.getBoundingClientRect().bottom < BAR_AND_A_BUTTON;
    if (isAway !== this.#isScrolledAway) redraw();
    this.#isScrolledAway = isAway;
  };

  #changed(before) {
    if (this.#hasLeft) return;
    const { card, status, order } = this.run.view;
    if (order[0] !== before?.order[0]) {
      this.#tabs = {
        timeline: new Timeline(this),
        output: new Output(this.run),
        changes: new Resource(),
        files: new Files(this.run),
      };
    }
    if (!before) return;
    const looksDifferent = status.state !== before.status.state || card?.id !== before.card?.id;
    if (status.version !== before.status.version) this.requests.movedOn(looksDifferent);
    this.sheet.closeIfOutdated();
    const isNewFailure = card && card.id !== before.card?.id && status.state !== "retrying";
    const isNewQuestion =
      (Boolean(status.question) && status.question.id !== before.status.question?.id) ||
      this.run.view.approvals.some(({ id }) => !before.approvals.some((each) => each.id === id));
    if (isNewFailure || isNewQuestion) redraw(() => window.scrollTo(0, 0));
    // A person's own request announces its outcome.
    if (this.requests.sending || this.requests.following) return;
    if (isNewFailure || isNewQuestion) announce(t("news.needsPerson"), { seen: false, ok: false });
    else if (before.card && !card) announce(t("news.recovered"), { seen: false });
  }

  back = () => h("a.button.quiet.back", { href: linkToList() }, icon("back"), t("runs.title"));

  /** The choices are one press away, however far down the reader is. */
  shortcut() {
    if (!this.#isScrolledAway || !this.run.mayChange || this.run.status.closed) return null;
    const onclick = () => {
      window.scrollTo(0, 0);
      focusOn("#panel", { preventScroll: true });
    };
    return button({ class: "button quiet shortcut", onclick }, icon("up"), t("card.choices"));
  }

  dock = () => this.run.view && !this.#isGone && this.composer.view();

  view() {
    const { view, feed, id } = this.run;
    if (!view || this.#isGone) {
      return [
        h("h1.run-title", foreign(id)),
        feed.error ? empty(this.#isGone ? "search" : "alert", errorInWords(feed.error)) : loading(),
      ];
    }
    const { status, way, order, output, workspace } = view;
    const tabs = ["timeline", output && "output", "changes", workspace.open && this.run.mayChange && "files"].filter(
      Boolean,
    );
    const tab = tabs.includes(this.#route.tab) ? this.#route.tab : "timeline";
    const folder = status.workspace?.split("/").findLast(Boolean);
    return h(
      "div.run",
      h(
        "div.run-head",
        h("h1.run-title", foreign(status.label || id)),
        dotted("p.muted", foreign(folder ?? id), t(`way.${way}`), rich("run.started", { when: ago(order[0]) })),
      ),
      h(
        "div.run-main",
        cardView(this),
        this.composer.queue(),
        this.workspace.notice(tab),
        h(
          "nav.tabs",
          { "aria-label": t("tab.title") },
          tabs.map((name) => this.#tab(name, name === tab)),
        ),
        h("div.tab-body", { key: tab }, this.#body(tab)),
      ),
      factsView(view),
    );
  }

  /** For `diffView`: what undoes one of its files, within the selection that the diff shows. */
  undoByPath(selector) {
    const { run, requests, sheet } = this;
    if (!run.mayChange || !run.view.undoByPath) return null;
    return { isBusy: Boolean(requests.pending), undo: (paths) => sheet.open("undo", { ...selector, paths }) };
  }

  #tab(name, isCurrent) {
    const words = t(name === "output" && this.run.status.agent.name ? "tab.transcript" : `tab.${name}`);
    return h(
      "a",
      { key: name, href: linkTo({ run: this.run.id, tab: name }), "aria-current": isCurrent && "page" },
      words,
    );
  }

  #body(tab) {
    if (tab !== "changes") return this.#tabs[tab].view(this.#route.path ?? "");
    const changes = this.#tabs.changes.want(this.run.status.version, () => this.run.get("diff"));
    return loaded(changes, (diff) =>
      isEmpty(diff) ? h("div.surface", empty("file", t("diff.noneInEffect"))) : diffView(diff, this.undoByPath({})),
    );
  }
}
