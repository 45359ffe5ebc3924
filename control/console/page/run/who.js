// Who asked the run for what, and why.

import { h } from "../dom.js";
import { ago, foreign, rich, t } from "../i18n.js";
import { icon } from "../icons.js";
import { dotted } from "../parts.js";

export function requestInWords(request) {
  const unnamed = t(request.actor === "agent" ? "who.agent" : "who.someone");
  const name = h("strong", request.by && request.actor !== "agent" ? foreign(request.by) : unnamed);
  return [rich(`did.${deedOf(request)}`, { name }), request.forced && ` ${t("who.forced")}`];
}

function deedOf({ command, text, question, autoRun }) {
  if (command !== "message") return command;
  if (!text) return autoRun ? "autoRunOn" : "autoRunOff";
  return question ? "answer" : "message";
}

/** What they wrote: a message, a reason, or both. */
export function remarksOf({ text, reason }) {
  return [
    text && h("span.remark", foreign(text)),
    text && reason && " ",
    reason && h("span.remark", rich("who.reason", { reason })),
  ];
}

/** The card's line on the last request that steered the run, unless the run has failed by itself since. */
export function lastRequestView({ card, status, timeline }) {
  const steers = ({ command }) => command !== "message" && command !== "checkpoint";
  const request = timeline.requests.findLast(steers);
  if (!request) return null;
  const isBeforeFailure = card?.kind === "failure" && Date.parse(request.at) < Date.parse(card.at);
  const isItsRetry = request.command === "retry" && status.attempts > 0;
  if (isBeforeFailure && !isItsRetry && status.state !== "taken-over") return null;
  return h(
    "div.last-request",
    icon("person"),
    h("div", dotted("p", requestInWords(request), ago(request.at)), remarksOf(request)),
  );
}
