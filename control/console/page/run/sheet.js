// A choice that is confirmed in place: it takes the place of the buttons, says what will happen, and asks.

import { hush } from "../announcer.js";
import { ApiError, post } from "../api.js";
import { focusOn, h, redraw } from "../dom.js";
import { rich, t } from "../i18n.js";
import { button, errorInWords, form, loading, problem } from "../parts.js";
import { explanation } from "./explanations.js";
import { handBackFields, handBackForm } from "./hand-back.js";
import { checkpointName, stuckCount } from "./names.js";
import { hasNextPass, nextPassView } from "./next-pass.js";
import { resumesOnlyWithForce } from "./offers.js";
import { previewView } from "./preview.js";

const REVERTS = ["undo", "rollback", "redo"];
const FORCED = ["force", "forceResume"];
const FINAL = ["cancel", "close", ...FORCED];

/** The choices that are another command's variants. */
const COMMANDS = { force: "retry", forceResume: "resume", fresh: "retry" };
const NOTHING_TYPED = { reason: "", note: "", result: "", ending: "done", paths: "", label: "" };

const CONFLICT = 409;

const reveal = () => document.querySelector(".sheet")?.scrollIntoView({ block: "nearest" });

export class Sheet {
  #page;
  #shown = null;
  /** Outlives the sheet, which another person's choice can close. */
  #typed = { ...NOTHING_TYPED };

  constructor(page) {
    this.#page = page;
  }

  get isOpen() {
    return this.#shown !== null;
  }

  /** `name` is a command, one of `COMMANDS`, or "paths" to ask which. `selector` narrows or forces a revert. */
  open(name, selector = {}, opener = document.activeElement) {
    const cardId = this.#page.run.view.card?.id;
    this.#shown = { name, selector: this.#pinned(name, selector), opener, cardId };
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
    if (this.#isPossible(name) && cardId === run.view.card?.id) return;
    requests.isRetryUnsent = name === "force" && !mayHaveArrived;
    this.#shown = null;
  }

  /** Whether a revert is valid depends on what it selects, so there the preview and the run have the last word. */
  #isPossible(name) {
    const { run } = this.#page;
    if (name === "force") return run.view.retry.canForce || run.can("retry");
    if (name === "forceResume") return resumesOnlyWithForce(run.status);
    if (name === "fresh") return run.status.canRetryFresh;
    if (name === "paths") return run.view.undoByPath;
    return run.can(name) || (name !== "redo" && REVERTS.includes(name) && run.view.mayRevert);
  }

  #dismiss() {
    const { name, opener } = this.#shown;
    [this.#shown, this.#page.requests.error] = [null, null];
    redraw(() => (opener.isConnected ? opener : document.getElementById(opener.id || `choose-${name}`))?.focus());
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
    const isMoving = preview?.stopsAgent && run.isAtWork;
    if (!preview?.actions || (isMoving && !fields.force)) return true;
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
    // What an agent at work adds is taken back too, but force replaces nothing that was not shown.
    const essence = isMoving
      ? ({ actions }) => actions.flatMap((each) => each.overrides)
      : (all) => ({ ...all, version: 0 });
    if (JSON.stringify(essence(fresh)) === JSON.stringify(essence(preview))) return true;
    [shown.preview, shown.trouble] = [fresh, t("error.stale_version")];
    redraw(reveal);
    return false;
  }

  /** An agent at work never holds still, so there a revert is tied to what was shown by name, and not by version. */
  #pinned(name, selector) {
    const { isAtWork, view } = this.#page.run;
    if (isAtWork && name === "rollback") return { to: view.rollback?.id, ...selector };
    if (isAtWork && name === "undo" && !selector.paths) return { action: view.undo?.id, ...selector };
    return selector;
  }

  #revertFields({ selector, preview }) {
    const isPinned = this.#page.run.isAtWork && (selector.to || selector.action || selector.paths);
    return { ...selector, ...(selector.force && this.#reason()), ...(!isPinned && { ifVersion: preview.version }) };
  }

  #reason() {
    if (!this.#typed.reason.trim()) throw new Error(t("force.reasonMissing"));
    return { reason: this.#typed.reason.trim() };
  }

  #paths() {
    const paths = this.#typed.paths.split("\n").map((line) => line.trim());
    if (!paths.some(Boolean)) throw new Error(t("paths.missing"));
    return { paths: paths.filter(Boolean) };
  }

  /** Throws what the person has to mend first. */
  #fields(shown) {
    if (REVERTS.includes(shown.name)) return this.#revertFields(shown);
    const { view } = this.#page.run;
    if (shown.name === "hand-back" && view.status.failure) return handBackFields(this.#typed, view);
    if (shown.name === "paths") return this.#paths();
    if (shown.name === "checkpoint") return { label: this.#typed.label.trim() || undefined };
    if (shown.name === "fresh") return { fresh: true };
    return FORCED.includes(shown.name) ? { force: true, ...this.#reason() } : {};
  }

  async #confirm(shown) {
    let fields;
    try {
      [fields, shown.trouble] = [this.#fields(shown), null];
    } catch (mistake) {
      shown.trouble = mistake.message;
      return focusOn(".sheet .checked");
    }
    if (shown.replay) fields.replay = ["signals"];
    if (shown.name === "paths") return this.open("undo", fields, shown.opener);
    if (!(await this.#isStillAsShown(shown, fields))) return;
    shown.mayHaveArrived = true;
    const error = await this.#page.requests.choose(COMMANDS[shown.name] ?? shown.name, fields);
    shown.mayHaveArrived = !error?.isRefusal;
    if (!error) Object.assign(this.#typed, NOTHING_TYPED);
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

  #title({ name, selector, preview }) {
    if (selector.force) return t(`ask.${name}ByForce`);
    if (name === "rollback" && preview?.checkpoint)
      return rich("ask.rollbackTo", { checkpoint: checkpointName(preview.checkpoint) });
    const { workflowEnded, failure } = this.#page.run.status;
    return t(name === "hand-back" && (workflowEnded || !failure) ? "ask.handBackEnded" : `ask.${name}`);
  }

  #reasonField() {
    const reason = h("input.checked", { required: true, maxlength: 500, ...this.#bound("reason") });
    return h("label.field", t("force.reason"), reason);
  }

  #revertBody({ name, selector, preview, trouble, opener }) {
    const { run, requests } = this.#page;
    if (!preview) return !trouble && loading();
    if (selector.force) return [h("p", t("force.revert")), previewView(preview, run), this.#reasonField()];
    const mayForce = preview.actions ? preview.canForce : stuckCount(run.status) > 0 || Boolean(run.view.notRedone);
    const onclick = () => this.open(name, { ...selector, force: true }, opener);
    const attributes = { class: "button", disabled: Boolean(requests.pending), onclick };
    return [previewView(preview, run), mayForce && button(attributes, t("force.show"))];
  }

  #nextPass(shown) {
    const onchange = (event) => {
      shown.replay = event.target.checked;
      redraw();
    };
    const { status } = this.#page.run;
    // Force runs again a step that would otherwise count as done.
    const pass = (FORCED.includes(shown.name) && status.withForce) || status;
    return nextPassView(pass, { value: Boolean(shown.replay), onchange });
  }

  #handBackBody(shown) {
    const { view, status } = this.#page.run;
    const raises = view.card?.handBack === "step" && this.#typed.ending === "failed" && hasNextPass(status);
    return [
      status.failure && handBackForm(this.#bound, view),
      raises && h("p", t("next.ifItRaises")),
      this.#nextPass(shown),
    ];
  }

  #body(shown) {
    const { name } = shown;
    const { view, status } = this.#page.run;
    if (REVERTS.includes(name)) return this.#revertBody(shown);
    if (name === "retry" || name === "resume") return this.#nextPass(shown);
    if (name === "hand-back") return this.#handBackBody(shown);
    if (name === "forceResume") return [h("p", t("force.resume")), this.#nextPass(shown), this.#reasonField()];
    if (name === "force")
      return [
        h("p", t(view.retry.refusal === "retries_exhausted" ? "force.exhausted" : "force.unsafe")),
        this.#nextPass(shown),
        this.#reasonField(),
      ];
    if (name === "paths") {
      const field = { rows: 2, spellcheck: "false", autocapitalize: "off", ...this.#bound("paths") };
      return h("label.field", t("paths.label"), h("textarea.checked.code", field));
    }
    const label = h("label.field", t("checkpoint.label"), h("input", { maxlength: 200, ...this.#bound("label") }));
    return [explanation(name, status), name === "checkpoint" && label];
  }

  view() {
    const shown = this.#shown;
    const isBusy = Boolean(this.#page.requests.pending || shown.isChecking);
    const disabled = isBusy || (REVERTS.includes(shown.name) && !shown.preview);
    const { force } = shown.selector;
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
            {
              type: "submit",
              class: force || FINAL.includes(shown.name) ? "button danger" : "button primary",
              disabled,
            },
            t(`confirm.${shown.name}${force ? "ByForce" : ""}`),
          ),
          button({ class: "button", onclick: () => this.#dismiss() }, t("confirm.not")),
        ),
      ),
    );
  }
}
