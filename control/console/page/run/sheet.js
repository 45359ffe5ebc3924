// A choice that is confirmed in place: it takes the place of the buttons, says what will happen, and asks.

import { hush } from "../announcer.js";
import { ApiError, post } from "../api.js";
import { focusOn, h, redraw } from "../dom.js";
import { rich, t } from "../i18n.js";
import { button, errorInWords, form, loading, problem } from "../parts.js";
import { handBackFields, handBackForm } from "./hand-back.js";
import { checkpointName } from "./names.js";
import { previewView } from "./preview.js";

const REVERTS = ["undo", "rollback", "redo"];
const FINAL = ["cancel", "close", "force"];

const CONFLICT = 409;

const reveal = () => document.querySelector(".sheet")?.scrollIntoView({ block: "nearest" });

export class Sheet {
  #page;
  #shown = null;
  /** Outlives the sheet, which another person's choice can close. */
  #typed = { reason: "", note: "", result: "", ending: "done" };

  constructor(page) {
    this.#page = page;
  }

  get isOpen() {
    return this.#shown !== null;
  }

  /** `name` is a command, or "force" for a forced retry. `selector` narrows a revert. */
  open(name, selector = {}) {
    const cardId = this.#page.run.view.card?.id;
    this.#shown = { name, selector: this.#pinned(name, selector), opener: document.activeElement, cardId };
    Object.assign(this.#page.requests, { error: null, isRetryUnsent: false });
    if (REVERTS.includes(name)) this.#preview(this.#shown);
    hush();
    redraw(reveal);
    focusOn(".sheet", { preventScroll: true });
  }

  /** What it asks must still be possible, and about the same failure. */
  closeIfOutdated() {
    if (!this.#shown) return;
    const { run, requests } = this.#page;
    const { name, cardId, mayHaveArrived } = this.#shown;
    const isPossible = name === "force" ? run.view.retry.canForce : run.can(name);
    if (isPossible && cardId === run.view.card?.id) return;
    requests.isRetryUnsent = name === "force" && !mayHaveArrived;
    this.#shown = null;
  }

  #dismiss() {
    const { name, opener } = this.#shown;
    [this.#shown, this.#page.requests.error] = [null, null];
    redraw(() => (opener.isConnected ? opener : document.getElementById(`choose-${name}`))?.focus());
  }

  #rehearse = ({ name, selector }) => post("run/preview", { run: this.#page.run.id }, { command: name, ...selector });

  async #preview(shown) {
    const { version } = this.#page.run.status;
    shown.preview = shown.trouble = null;
    redraw();
    try {
      shown.preview = await this.#rehearse(shown);
    } catch (error) {
      if (error.code === "not_local") shown.preview = { version, actions: null };
      else if (error.code === "workspace_missing" && this.#page.run.view.workspace.offered) this.#askForFolder(shown);
      else shown.trouble = errorInWords(error);
    }
    redraw(this.#shown === shown && reveal);
  }

  /** The choices return, since one of them rebuilds it. */
  #askForFolder(shown) {
    if (this.#shown !== shown) return;
    [this.#shown, this.#page.requests.error] = [null, new ApiError("workspace_gone", "", CONFLICT)];
  }

  /** Files change without a new version of the run. If the revert would now do something else, that is shown instead. */
  async #isStillAsShown(shown, fields) {
    const { run, requests } = this.#page;
    const { preview } = shown;
    if (!preview?.actions || (preview.stopsAgent && run.isAtWork)) return true;
    [shown.isChecking, requests.error] = [true, null];
    redraw();
    const fresh = await this.#rehearse(shown).catch((error) => error);
    shown.isChecking = false;
    redraw();
    if (this.#shown !== shown) return false;
    // A refusal and a new version are the run's to answer: an earlier press, whose answer was lost, may be their cause.
    if (fresh instanceof ApiError) {
      if (!fresh.isRefusal) shown.trouble = errorInWords(fresh);
      return fresh.isRefusal;
    }
    if ("ifVersion" in fields && fresh.version !== preview.version) return true;
    if (JSON.stringify({ ...fresh, version: preview.version }) === JSON.stringify(preview)) return true;
    [shown.preview, shown.trouble] = [fresh, t("error.stale_version")];
    redraw(reveal);
    return false;
  }

  /** An agent at work never holds still, so there a revert is tied to what was shown by name, and not by version. */
  #pinned(name, selector) {
    const { isAtWork, view } = this.#page.run;
    if (isAtWork && name === "rollback") return { to: view.status.checkpoint.id, ...selector };
    if (isAtWork && name === "undo") return { action: view.undo?.id, ...selector };
    return selector;
  }

  #revertFields({ selector, preview }) {
    const isPinned = this.#page.run.isAtWork && (selector.to || selector.action);
    return isPinned ? selector : { ...selector, ifVersion: preview.version };
  }

  /** Throws what the person has to mend first. */
  #fields(shown) {
    if (REVERTS.includes(shown.name)) return this.#revertFields(shown);
    if (shown.name === "hand-back") return handBackFields(this.#typed, this.#page.run.status);
    if (shown.name !== "force") return {};
    if (!this.#typed.reason.trim()) throw new Error(t("force.reasonMissing"));
    return { force: true, reason: this.#typed.reason.trim() };
  }

  async #confirm(shown) {
    let fields;
    try {
      [fields, shown.trouble] = [this.#fields(shown), null];
    } catch (mistake) {
      shown.trouble = mistake.message;
      return focusOn(".sheet .checked");
    }
    if (!(await this.#isStillAsShown(shown, fields))) return;
    shown.mayHaveArrived = true;
    const error = await this.#page.requests.choose(shown.name === "force" ? "retry" : shown.name, fields);
    shown.mayHaveArrived = !error?.isRefusal;
    if (!error) Object.assign(this.#typed, { reason: "", note: "", result: "", ending: "done" });
    if (this.#shown !== shown) return;
    if (!error) this.#shown = null;
    else if (error.code === "stale_version") this.#preview(shown);
    redraw();
  }

  #bound = (name) => ({
    value: this.#typed[name],
    oninput: (event) => {
      this.#typed[name] = event.target.value;
      redraw();
    },
  });

  #title({ name, preview }) {
    if (name === "rollback" && preview?.checkpoint)
      return rich("ask.rollbackTo", { checkpoint: checkpointName(preview.checkpoint) });
    return t(`ask.${name}`);
  }

  #body({ name, preview, trouble }) {
    const { run } = this.#page;
    if (REVERTS.includes(name)) return preview ? previewView(preview, run) : !trouble && loading();
    if (name === "hand-back") return handBackForm(this.#bound, run.status);
    if (name === "force") {
      const reason = h("input.checked", { required: true, maxlength: 500, ...this.#bound("reason") });
      return [
        h("p", t(run.status.failure?.retry === "safe" ? "force.exhausted" : "force.unsafe")),
        h("label.field", t("force.reason"), reason),
      ];
    }
    if (name === "close" && run.status.machine?.away) return h("p", t("explain.closeAway"));
    if (name === "cancel" && run.status.inWorkflow) return h("p", t("explain.cancelWorkflow"));
    if (name === "cancel" && run.status.agent.status === "stopped") return h("p", t("explain.cancelStopped"));
    return h("p", t(`explain.${name}`));
  }

  view() {
    const shown = this.#shown;
    const isBusy = Boolean(this.#page.requests.pending || shown.isChecking);
    const disabled = isBusy || (REVERTS.includes(shown.name) && !shown.preview);
    const onkeydown = (event) => {
      if (event.key === "Escape") this.#dismiss();
    };
    return h(
      "div.sheet",
      { tabindex: -1, role: "group", "aria-labelledby": "sheet-title", onkeydown },
      form(
        "sheet-form",
        () => disabled || this.#confirm(shown),
        h("h3", { id: "sheet-title" }, this.#title(shown)),
        h("div.sheet-body", this.#body(shown)),
        shown.trouble && problem(shown.trouble),
        h(
          "div.sheet-buttons",
          button(
            { type: "submit", class: FINAL.includes(shown.name) ? "button danger" : "button primary", disabled },
            t(`confirm.${shown.name}`),
          ),
          button({ class: "button", onclick: () => this.#dismiss() }, t("confirm.not")),
        ),
      ),
    );
  }
}
