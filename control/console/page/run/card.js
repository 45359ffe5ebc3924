// The top of a run: the recovery card if there is something to recover from, and otherwise a calm word on how it goes.

import { h } from "../dom.js";
import { ago, clockTime, foreign, has, rich, t, timeLeft, unmasked } from "../i18n.js";
import { icon } from "../icons.js";
import { dotted, problem } from "../parts.js";
import { badge, standingOf } from "../standing.js";
import { notRedoneItems, stuckItems } from "./checklist.js";
import { causeInWords, checkpointName, phaseInWords, stuckInWords, wasEndedOnPurpose } from "./names.js";
import { unhandledView } from "./next-pass.js";
import { requestError } from "./requests.js";
import { resultView } from "./result.js";
import { lastRequestView } from "./who.js";

export function cardView({ run, requests, sheet, choices, checklist, lastLine, approvals }) {
  const { card, notRedone, status } = run.view;
  const isTakenOver = card && status.state === "taken-over";
  const doing = requests.pending ?? (status.state === "retrying" && !status.wait && !status.needsPerson && "retry");
  const head = card ? headOfCard(card, status) : notRedone ? headOfRedo(notRedone) : headOfHealthy(run.view);
  return h(
    `section.panel.surface.tone-${head.tone}`,
    { class: card || notRedone || run.view.approvals.length ? "card" : "calm", id: "panel", tabindex: -1, "aria-labelledby": "panel-title" },
    h(
      "div.panel-head",
      badge(head.tone, head.icon),
      h("div", head.above, h("h2", { id: "panel-title" }, head.title), head.below),
    ),
    h(
      "div.panel-body",
      !isTakenOver && lastLine.view(),
      lastRequestView(run.view),
      awayView(run),
      retriesView(status),
      waitView(run.view, Boolean(card || notRedone)),
      card && run.view.approvals.length > 0 && h("h3", t("standing.approval")),
      approvals.view(),
      card && !isTakenOver && stuckItems(card, status),
      unhandledView(status),
      notRedone && notRedoneItems(notRedone, Boolean(card)),
      !sheet.isOpen && requests.result && resultView(requests.result, run.view),
      doing && h("p.pending", icon("spinner"), pendingInWords(doing, status)),
      requests.error && problem(requestError(requests.error)),
      requests.isRetryUnsent && problem(t("force.unsent")),
      sheet.isOpen ? sheet.view() : [isTakenOver && checklist.view(), choices.view()],
      !run.mayChange && card && status.needsPerson && h("p.small.muted", t("role.viewerHelp")),
    ),
    card?.details && details(card),
  );
}

function headOfCard(card, status) {
  if (status.state === "taken-over") {
    const below = h("p.muted", t(card.items.length ? "checklist.help" : "checklist.nothingOpen"));
    return { tone: "warn", icon: "person", title: t("standing.takenOver"), below };
  }
  const below = [
    checkpointLine(status),
    card.moreFailures > 0 && h("p.muted", t("card.moreFailures", { count: card.moreFailures })),
  ];
  if (card.kind !== "failure") return { tone: "warn", icon: "alert", title: stuckInWords(status), below };
  // Nobody knows that anything has failed there.
  if (card.cause === "lost" && status.machine?.away)
    return { tone: "warn", icon: "alert", title: t("card.outOfReach"), below };
  const isRetrying = status.state === "retrying";
  const isRolledBack = Boolean(status.undoUntil) && !status.inWorkflow;
  const isQuiet = wasEndedOnPurpose(card) || isRolledBack;
  return {
    tone: isRetrying ? "busy" : isQuiet ? "plain" : "bad",
    icon: isRetrying ? "retry" : isQuiet ? "stop" : "alert",
    above: dotted(
      "p.eyebrow",
      phaseInWords(card),
      card.at && ago(card.at),
      status.failure?.cancelled && !isQuiet && t("card.cancelled"),
    ),
    title: causeInWords(card),
    below,
  };
}

const headOfRedo = ({ count }) => ({ tone: "warn", icon: "alert", title: t("card.notRedone", { count }) });

function awayView({ status: { machine, closed }, isAtWork }) {
  if (!machine?.away || closed) return null;
  const words = [rich("card.away", { name: machine.name }), isAtWork && [" ", t("card.mayWorkOn")]];
  return h("p.caution", icon("info"), h("span", words));
}

function retriesView({ failing = [], retriesStopped = [] }) {
  return [
    failing.map(({ actionId, message }) => h("p.muted", { key: actionId }, foreign(message))),
    retriesStopped.length > 0 &&
      h("p.caution", icon("info"), h("span", t("card.retriesStopped", { steps: retriesStopped.join(", ") }))),
  ];
}

function checkpointLine({ state, checkpoint, stuckSinceCheckpoint }) {
  const key =
    state !== "restored"
      ? "card.checkpoint"
      : stuckSinceCheckpoint.length
        ? "card.partlyRolledBack"
        : "card.rolledBack";
  const words = rich(key, { checkpoint: checkpointName(checkpoint), time: [clockTime(checkpoint.at)] });
  return h("p.checkpoint-line", icon("flag"), h("span", words));
}

function headOfHealthy(view) {
  const { status } = view;
  const { name, tone, icon: iconName, words } = standingOf(view);
  if (isWaiting(status)) return { tone, icon: iconName, title: t(`wait.${status.wait.reason}`) };
  if (status.failing?.length) return { tone, icon: iconName, title: t("card.failing", { count: status.failing.length }) };
  const current =
    name === "running" &&
    status.actions.findLast((action) => action.outcome === "running" && (action.tool || status.inWorkflow));
  const key = name === "failed" && status.workflowEnded ? "calm.workflowFailed" : `calm.${name}`;
  const help = current ? rich("calm.now", { label: current.label }) : has(key) && !status.unhandled?.count && t(key);
  const below =
    status.state === "restored" && !status.closed ? checkpointLine(status) : help && h("p.muted.clamped", help);
  return { tone, icon: iconName, title: words, below };
}

const isWaiting = ({ wait, state, closed }) =>
  Boolean(wait) && has(`wait.${wait.reason}`) && state !== "taken-over" && !closed;

function waitView({ status, question }, isInCard) {
  if (!isWaiting(status)) return questionLeftOpen(question);
  const { reason, message, until } = status.wait;
  const left = until && h("strong.countdown", { role: "timer" }, timeLeft(until));
  return h(
    "div.wait",
    isInCard && h("h3", t(`wait.${reason}`)),
    until && h("p", rich("wait.until", { left, time: [clockTime(until)] })),
    reason === "question"
      ? h("blockquote", foreign(question ?? message))
      : !["workspace", isInCard && "restart"].includes(reason) && h("p.muted.small", foreign(message)),
  );
}

/** A message still answers it after a cancel, a revert or a takeover. */
function questionLeftOpen(question) {
  return question && h("div.wait", h("h3", t("card.question")), h("blockquote", foreign(question)));
}

function pendingInWords(command, { state, attempts }) {
  if (command === "retry" && state === "retrying") return t("pending.attempt", { number: attempts });
  return t(has(`pending.${command}`) ? `pending.${command}` : "pending.other");
}

/** Each failure's starts collapsed. It stands last, so that opening it moves no button. */
function details(card) {
  const text = h("pre", { lang: "en" }, unmasked(card.details));
  return h("details.details", { key: card.id }, h("summary", icon("forward"), t("card.details")), text);
}
