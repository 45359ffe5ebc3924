// What the event that ends a request says really happened.

import { rich, t } from "../i18n.js";
import { resultInWords } from "./result.js";

/** `result` is that of a revert. `view` is the run's, from after the event. */
export function outcomeInWords(command, fields, { event: { type, payload }, result }, view) {
  if (result) {
    // The card tells of what stays, so nothing else that is seen does.
    const isOnCard = command === "redo" ? view.notRedone : view.card?.items.some(({ id }) => id !== "failure");
    return { ...resultInWords(result), seen: result.complete || !isOnCard };
  }
  if (command === "retry") {
    return type === "execution.failed"
      ? { words: t("done.retryFailed"), ok: false, seen: false }
      : { words: t("done.retry") };
  }
  if (payload.problem) return { words: rich("done.problem", { problem: payload.problem }), ok: false };
  if (command === "hand-back" && fields.raise && view.status.workflowEnded && view.failed)
    return { words: [t("done.hand-back"), " ", t("calm.workflowFailed")] };
  if (command === "message" && !fields.text)
    return { words: t(fields.autoRun ? "done.autoRunOn" : "done.autoRunOff"), seen: false };
  if (command === "message" && payload.queued) return { words: t("done.queued") };
  return { words: t(`done.${command}`) };
}
