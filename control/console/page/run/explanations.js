// What a choice that has no preview will do.

import { h } from "../dom.js";
import { t } from "../i18n.js";
import { actionList } from "./action-lists.js";

export function explanation(command, status) {
  if (command === "close") return closing(status);
  return h("p", t(`explain.${command === "cancel" ? kindOfCancel(status) : command}`));
}

const listed = (items, count) =>
  count > items.length ? [...items, { label: t("preview.more", { count: count - items.length }) }] : items;

function kindOfCancel({ inWorkflow, agent }) {
  if (inWorkflow) return "cancelWorkflow";
  if (agent.status === "finished") return "cancelLeftovers";
  return agent.status === "stopped" ? "cancelStopped" : "cancel";
}

/** A worker of release 0.3 does not say what a close ends and sends. */
function closing({ onClose, machine }) {
  const words = h("p", t(machine?.away ? "explain.closeAway" : "explain.close"));
  if (!onClose) return [words, !machine?.away && h("p", t("close.sendsAny"))];
  const { held, heldCount, sendsHeld, undoable, undoableCount, olderInEffect, redoableCount } = onClose;
  const inEffect = undoableCount + olderInEffect;
  return [
    words,
    actionList("stays", t(sendsHeld ? "close.sends" : "close.drops", { count: heldCount }), listed(held, heldCount)),
    onClose.owedCount > 0 &&
      actionList("stays", t("close.owed", { count: onClose.owedCount }), listed(onClose.owed, onClose.owedCount)),
    actionList("ends", t("close.undoable", { count: inEffect }), listed(undoable, inEffect)),
    redoableCount > 0 && h("p", t("close.redoable", { count: redoableCount })),
  ];
}
