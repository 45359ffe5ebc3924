// What a workflow's code does once it goes on after a revert, and the signals that it has ended without.

import { h } from "../dom.js";
import { clockTime, duration, foreign, rich, t } from "../i18n.js";
import { actionList } from "./action-lists.js";

/** Whether going on needs a word first. A worker of release 0.3 does not say. */
export const hasNextPass = ({ countsAsDone, runsAgain, waits, deliveredAgain, dropped }) =>
  [countsAsDone, runsAgain, waits, deliveredAgain, dropped].some((each) => each?.count > 0);

/** `replay` gives the value and the listener of the box with which the dropped signals are asked for. */
export function nextPassView(status, replay) {
  if (!hasNextPass(status)) return null;
  const { countsAsDone, runsAgain, waits, deliveredAgain, dropped } = status;
  const step = ({ label, afterDropped }) => ({ label, remark: afterDropped && !replay.value && t("next.afterDropped") });
  const steps = list("again", "explain.runsAgain", runsAgain.count, runsAgain.steps.map(step));
  if (!dropped) return steps;
  const box = h("input", { type: "checkbox", checked: replay.value, onchange: replay.onchange });
  return [
    list("stays", "next.countsAsDone", countsAsDone.count, countsAsDone.steps),
    steps,
    list("waits", "next.waits", waits.count, waits.timers.map(timer)),
    waits.elapsed > 0 && h("p", t("next.elapsed", { count: waits.elapsed })),
    signalList("delivered", "next.deliveredAgain", deliveredAgain),
    replay.value ? signalList("again", "next.replayed", dropped) : signalList("stays", "next.dropped", dropped),
    dropped.count > 0 && h("label.option", box, h("span", t("next.replay", { count: dropped.count }))),
  ];
}

export function unhandledView({ unhandled, closed }) {
  if (!unhandled?.count || closed) return null;
  return [signalList("stays", "unhandled.title", unhandled), h("p.muted", t("unhandled.help"))];
}

function list(name, key, count, items) {
  const more = count > items.length ? [{ label: t("preview.more", { count: count - items.length }) }] : [];
  return actionList(name, t(key, { count }), [...items, ...more]);
}

function signalList(name, key, { count, signals }) {
  const item = ({ name, at, step }) => ({ label: name, remark: [at && clockTime(at), step && [" · ", foreign(step)]] });
  return list(name, key, count, signals.map(item));
}

function timer({ summary, until, secondsLeft }) {
  const remark = until
    ? rich("next.until", { time: [clockTime(until)] })
    : t("next.atMost", { duration: duration(secondsLeft) });
  return { label: summary || t("next.timer"), remark };
}
