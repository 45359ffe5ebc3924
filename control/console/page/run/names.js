// What things in a run are called.

import { foreign, has, rich, t } from "../i18n.js";

/** Unless a person has named it, the first checkpoint has its id for a name. */
export const checkpointName = ({ id, label }) => (id === "start" && label === id ? t("checkpoint.start") : label);

export function causeInWords({ cause, phase, exitCode, action }) {
  if (cause === "startup" && phase === "working") return t("cause.unknown");
  if (cause === "exit" && Number.isInteger(exitCode)) return t("cause.exit.code", { code: String(exitCode) });
  if (cause === "step" && action) return rich("cause.step.named", { label: action.label });
  return t(has(`cause.${cause}`) ? `cause.${cause}` : "cause.unknown");
}

/** The server's summary is English. Its common forms are put in the reader's language. */
export function summaryInWords({ summary, status }, isClosed) {
  const [, count, names] = /^([\d,]+) files?: [^(]* \((.*)\)$/s.exec(summary) ?? [];
  if (count) return rich("action.files", { count: Number(count.replaceAll(",", "")), names });
  const [, name] = /^undo: (\S+)$/.exec(summary) ?? [];
  if (name) return status === "done" && !isClosed && rich("action.compensation", { name });
  return summary === "irreversible" ? t("action.irreversible") : summary && foreign(summary);
}

/** The card has only the first hundred. */
export const stuckCount = (status) => status.openItems.filter((id) => id !== "failure").length;

/** The item `older` stands for any number. */
export const stuckInWords = (status) =>
  t(status.openItems.includes("older") ? "card.stuckAtLeast" : "card.stuck", { count: stuckCount(status) });

/** A person ended it, so nothing went wrong. */
export const wasEndedOnPurpose = ({ cause }) => cause === "cancelled" || cause === "interrupted";

export function phaseInWords(card) {
  if (wasEndedOnPurpose(card)) return card.phase === "startup" && t("card.beforeStart");
  return has(`phase.${card.phase}`) && t(`phase.${card.phase}`);
}
