// Opening a stopped run's workspace, and the notice that goes with it.

import { announce } from "../announcer.js";
import { post } from "../api.js";
import { h, redraw } from "../dom.js";
import { foreign, t } from "../i18n.js";
import { icon } from "../icons.js";
import { button } from "../parts.js";
import { linkTo } from "../route.js";

/** Nothing has stopped the person or the agent who works in an attached run. */
const noticeOf = ({ status: { attached, agent } }) =>
  attached ? "workspace.isOpen" : agent.name ? "workspace.notice" : "workspace.noticeOfCommand";

export class Workspace {
  #page;
  #isOpening = false;

  constructor(page) {
    this.#page = page;
  }

  async #open() {
    const { run, requests } = this.#page;
    [this.#isOpening, requests.error] = [true, null];
    redraw();
    try {
      const { rebuilt } = await post("run/workspace", { run: run.id }, {});
      await run.refresh();
      this.#page.showTab("files");
      announce(t(rebuilt ? "workspace.rebuilt" : noticeOf(run)), { seen: rebuilt });
      redraw(() => document.querySelector(".notice")?.scrollIntoView());
    } catch (error) {
      requests.error = error;
    }
    this.#isOpening = false;
    redraw();
  }

  button() {
    const { run, requests } = this.#page;
    const disabled = this.#isOpening || Boolean(requests.pending);
    const attributes = { class: "button quiet", disabled, onclick: () => this.#open() };
    return (
      run.view.workspace.offered &&
      button(attributes, icon(this.#isOpening ? "spinner" : "folder"), t("workspace.open"))
    );
  }

  notice(tab) {
    const { run } = this.#page;
    const { open } = run.view.workspace;
    if (!open) return null;
    const copy = () =>
      navigator.clipboard.writeText(open.path).then(
        () => announce(t("workspace.copied")),
        () => announce(t("workspace.notCopied"), { ok: false }),
      );
    return h(
      "div.notice",
      { role: "note" },
      icon("folder"),
      h(
        "div.notice-words",
        h("p", t(noticeOf(run)), open.countsEdits && [" ", t("workspace.countsEdits")]),
        h("code", foreign(open.path)),
        open.caveats.length > 0 && h("p.caveats", { lang: "en" }, foreign(open.caveats.join(" "))),
      ),
      h(
        "div.notice-buttons",
        navigator.clipboard && button({ class: "button quiet", onclick: copy }, t("workspace.copy")),
        run.mayChange &&
          tab !== "files" &&
          h("a.button.quiet", { href: linkTo({ run: run.id, tab: "files" }) }, t("workspace.browse")),
      ),
    );
  }
}
