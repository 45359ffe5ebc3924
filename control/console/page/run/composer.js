// Messages to the agent: the field that is always within reach, and the queue with its switch.

import { h, redraw } from "../dom.js";
import { recallDraft, rememberDraft } from "../drafts.js";
import { foreign, rich, shortened, t } from "../i18n.js";
import { icon } from "../icons.js";
import { button, form, problem } from "../parts.js";
import { newRequestId, requestError } from "./requests.js";
import { NO_QUESTION } from "./run.js";

/** The card has the whole question. Beside the field, a long one would cover a phone's screen. */
const MOST_QUOTED = 160;

export class Composer {
  #page;
  /** `{text, ifQuestion, requestId}`. It outlives the page, and so does its id: a message sent twice arrives once. */
  #draft;
  #isSending = false;
  #switchingTo = null;
  #error = null;
  /** With a refusal of a stale answer: the id that it named, and the question that was open in its place. */
  #movedOn = null;

  constructor(page) {
    this.#page = page;
    this.#draft = recallDraft(page.run.id) ?? { text: "" };
  }

  #keep(text, ifQuestion) {
    const { run } = this.#page;
    this.#draft = { text, ifQuestion, requestId: newRequestId() };
    rememberDraft(run.userName, run.id, text ? this.#draft : null);
    redraw();
  }

  /** A draft answers the first question that was shown while it was typed, whatever the page shows later. */
  #typed(text) {
    const { ifQuestion = NO_QUESTION } = this.#draft;
    const hasQuestion = Boolean(this.#draft.text.trim()) && ifQuestion !== NO_QUESTION;
    this.#keep(text, hasQuestion ? ifQuestion : this.#page.run.questionId);
  }

  get #maySend() {
    return this.#page.run.can("message") && !this.#isSending && Boolean(this.#draft.text.trim());
  }

  async #send() {
    if (!this.#maySend) return;
    const { run } = this.#page;
    const sent = this.#draft;
    [this.#isSending, this.#error] = [true, null];
    redraw();
    try {
      await this.#page.requests.send("message", sent);
      const { text } = this.#draft; // More may have been typed meanwhile.
      this.#keep(text.startsWith(sent.text) ? text.slice(sent.text.length).trimStart() : text, NO_QUESTION);
    } catch (error) {
      this.#error = error;
      // After a stale answer the person is shown what is open now, so sending it again is meant for that.
      const isStale = error.code === "stale_question";
      if (isStale) this.#movedOn = { answered: sent.ifQuestion, question: run.status.question };
      // The draft gets a new id, because the run would repeat its refusal of the old one.
      if (error.isRefusal) this.#keep(this.#draft.text, isStale ? run.questionId : sent.ifQuestion);
    }
    this.#isSending = false;
    redraw();
  }

  async #switch(autoRun) {
    if (this.#switchingTo !== null) return redraw();
    [this.#switchingTo, this.#error] = [autoRun, null];
    redraw();
    await this.#page.requests
      .send("message", { autoRun, requestId: newRequestId() })
      .catch((error) => (this.#error = error));
    this.#switchingTo = null;
    redraw();
  }

  #errorInWords() {
    if (this.#error.code !== "stale_question") return requestError(this.#error);
    const { answered, question } = this.#movedOn;
    const { lastAnswer } = this.#page.run.status;
    const name = lastAnswer?.question === answered && lastAnswer.by;
    const why = name ? rich("stale.answeredBy", { name }) : t("stale.movedOn");
    const asked = question && shortened(question.text, MOST_QUOTED);
    const now = question ? rich("stale.newQuestion", { question: asked }) : t("stale.noQuestion");
    return [why, " ", now];
  }

  queue() {
    const { run } = this.#page;
    const { agent, messages = [], autoRun, closed } = run.status;
    if (!agent.name || closed || !(messages.length || !autoRun || (run.isAtWork && run.mayChange))) return null;
    const checked = this.#switchingTo ?? autoRun;
    const onchange = (event) => this.#switch(event.target.checked);
    return h(
      "section.queue.surface",
      { "aria-labelledby": "queue-title" },
      h(
        "div.queue-head",
        h(
          "div",
          h(
            "h2",
            { id: "queue-title" },
            messages.length ? t("queue.title", { count: messages.length }) : t("queue.empty"),
          ),
          h("p.small.muted", t(checked ? "queue.autoRunOn" : "queue.autoRunOff")),
        ),
        h(
          "label.option",
          t("queue.autoRun"),
          h("input.switch", { type: "checkbox", role: "switch", checked, disabled: !run.can("message"), onchange }),
        ),
      ),
      messages.length > 0 &&
        h(
          "ol",
          messages.map(({ id, text, by }) =>
            h("li", { key: id }, by && [h("strong", foreign(by)), ": "], foreign(text)),
          ),
        ),
    );
  }

  view() {
    const { run } = this.#page;
    const { agent, closed, wait, failure, state } = run.status;
    if (!agent.name || !run.mayChange || (closed && !this.#draft.text)) return null;
    const isAsked = wait?.until === null && state !== "taken-over";
    const goesNow = isAsked || (["finished", "stopped"].includes(agent.status) && !failure && state !== "taken-over");
    const purpose = t(isAsked ? "composer.answer" : goesNow ? "composer.message" : "composer.queue");
    const onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat) this.#send();
    };
    const field = {
      rows: 1,
      dir: "auto",
      "aria-label": purpose,
      placeholder: purpose,
      value: this.#draft.text,
      onkeydown,
    };
    const send = { type: "submit", class: isAsked ? "button primary" : "button", disabled: !this.#maySend };
    return h(
      "section.dock",
      { "aria-label": t("composer.title") },
      h(
        "div.dock-row",
        form(
          "composer",
          () => this.#send(),
          this.#error && problem(this.#errorInWords()),
          h("textarea", { ...field, oninput: (event) => this.#typed(event.target.value) }),
          button(send, this.#isSending && icon("spinner"), t(goesNow ? "composer.send" : "composer.enqueue")),
        ),
      ),
    );
  }
}
