// Which of the commands that the run accepts are worth offering, and which one leads.

import { rich, t } from "../i18n.js";
import { checkpointName, stuckCount } from "./names.js";

export const resumesOnlyWithForce = ({ can, onlyWithForce = [] }) =>
  can.includes("resume") && onlyWithForce.includes("resume");

export function offersOf({ status, card, undo, rollback, retry, undoByPath }) {
  const can = (command) => status.can.includes(command);
  const isRetrying = status.state === "retrying";
  const isAsked = status.wait?.reason === "question" && status.state !== "taken-over";
  const needsForce = resumesOnlyWithForce(status);
  const isOver = !card && !status.needsPerson && (status.agent.status === "finished" || status.workflowEnded);
  const retryHint = isRetrying ? t("retry.running") : t("retry.left", { count: retry.left });
  const offer = (command, icon, hint) => ({ command, icon, hint, disabled: command === "retry" && isRetrying });
  const offers = [
    can("message") && isAsked && offer("answer", "question", t("hint.answer")),
    (can("retry") || isRetrying) && offer("retry", "retry", retryHint),
    can("resume") && !isAsked && !needsForce && offer("resume", "play", resumeHint(status)),
    rollback && offer("rollback", "rollback", rich("hint.rollback", { checkpoint: checkpointName(rollback) })),
    undo && offer("undo", "undo", rich("hint.undo", { label: undo.label })),
    can("redo") && offer("redo", "redo", t("hint.redo")),
    can("takeover") && !isOver && offer("takeover", "person", t("hint.takeover")),
  ].filter(Boolean);
  const leading = leadingOrder(status, card).find((command) => offers.some((each) => each.command === command));
  return {
    main: offers
      .map((each) => ({ ...each, leads: each.command === leading }))
      .sort((one, other) => other.leads - one.leads),
    others: [status.canRetryFresh && "fresh", undoByPath && "paths", !card && can("checkpoint") && "checkpoint"].filter(
      Boolean,
    ),
    ends: ["cancel", "close"].filter((command) => can(command) && !(command === "cancel" && status.workflowEnded)),
  };
}

function resumeHint({ wait, agent }) {
  return t(wait?.until ? "hint.resumeNow" : agent.status === "finished" ? "hint.resumeQueue" : "hint.resume");
}

/** A run that needs nobody has no leading choice. */
function leadingOrder(status, card) {
  if (!status.needsPerson) return [];
  if (!card || status.state === "retrying") return ["answer", "resume"];
  return stuckCount(status) ? ["takeover"] : ["retry", "rollback", "takeover"];
}
