// Asks the run for something, and follows the request to its end. The work is the server's: leaving cancels nothing.

import { announce, hush } from "../announcer.js";
import { post } from "../api.js";
import { redraw } from "../dom.js";
import { t } from "../i18n.js";
import { pause } from "../live.js";
import { errorInWords } from "../parts.js";
import { outcomeInWords } from "./outcomes.js";

const OVERTAKEN = ["stale_failure", "stale_question", "not_waiting", "in_progress"];

export function newRequestId() {
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(36)).join("-");
}

export const requestError = (error) => (error.isRefusal ? errorInWords(error) : t("request.unanswered"));

export class Requests {
  /** The command that is on its way. */
  sending = null;
  /** Why the last one did not go through. */
  error = null;
  /** A forced retry was being typed when the run moved on. This outlasts what follows, until the next choice. */
  isRetryUnsent = false;
  following = 0;
  /** Of the last revert that was asked for here, with the run's version after it. */
  #result = null;
  #run;
  #unanswered = new Map();
  #hasLeft = false;

  constructor(run) {
    this.#run = run;
  }

  /** What keeps any other choice from being made now, whoever asked for it. */
  get pending() {
    return this.sending ?? this.#run.status.pending;
  }

  /** It is shown until the run moves on. */
  get result() {
    return this.#result?.version === this.#run.status.version && !this.pending ? this.#result.result : null;
  }

  leave() {
    this.#hasLeft = true;
  }

  /** The run has moved on, so the same choice would be a new request. A refusal holds until things look different. */
  movedOn(looksDifferent) {
    if (looksDifferent || !this.error?.isRefusal) this.error = null;
    this.#unanswered.clear();
  }

  /** One of the card's choices, which holds only for the failure that was shown. Resolves to the error, if any. */
  async choose(command, fields = {}) {
    if (this.pending) return null;
    const isOnApproval = command === "approve" || command === "reject"; // That names its step instead.
    const body = isOnApproval ? fields : { ...fields, ifFailure: this.#run.view.card?.id };
    if (command === "resume") body.ifQuestion = this.#run.questionId;
    // A request that got no answer may have arrived. Under the same id, its repeat is ignored.
    const intent = JSON.stringify([command, body]);
    const requestId = this.#unanswered.get(intent) ?? newRequestId();
    this.#unanswered.set(intent, requestId);
    [this.sending, this.error, this.isRetryUnsent] = [command, null, false];
    hush();
    redraw();
    const error = await this.send(command, { ...body, requestId }).then(
      () => null,
      (thrown) => thrown,
    );
    if (!error || error.isRefusal) this.#unanswered.delete(intent);
    if (OVERTAKEN.includes(error?.code)) announce(errorInWords(error), { ok: false });
    else this.error = error;
    this.sending = null;
    redraw();
    return error;
  }

  /** Resolves once the view shows that it was accepted. */
  async send(command, fields) {
    const { version } = this.#run.status;
    let reply;
    try {
      reply = await post("run/requests", { run: this.#run.id }, { command, ...fields });
    } catch (error) {
      if (error.isRefusal) await this.#run.refresh();
      throw error;
    }
    if (reply.eventId) this.#follow(command, fields, reply.eventId, version);
    await this.#run.refresh();
  }

  async #follow(command, fields, eventId, version) {
    this.following += 1;
    const outcome = await this.#outcome(eventId);
    if (outcome) {
      await this.#run.refresh();
      if (outcome.result) {
        await this.#run.until(({ status }) => status.version > version && !status.pending);
        this.#result = { result: outcome.result, version: this.#run.status.version };
      }
      const { words, ...manner } = outcomeInWords(command, fields, outcome, this.#run.view);
      if (!this.#hasLeft) announce(words, manner);
    }
    this.following -= 1;
  }

  async #outcome(eventId) {
    while (!this.#hasLeft) {
      try {
        const outcome = document.hidden ? {} : await this.#run.get("outcome", { event: eventId });
        if (outcome.event) return outcome;
      } catch (error) {
        if (error.isRefusal) break;
      }
      await pause(1000);
    }
    return null;
  }
}
