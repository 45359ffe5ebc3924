// What else there is to know of a run, and where to read on.

import { h } from "../dom.js";
import { dateTime, foreign, number, t } from "../i18n.js";
import { icon } from "../icons.js";
import { checkpointName } from "./names.js";

const FITS_THE_TITLE = 60;

export function factsView({ status, notices, order, links, traceId }) {
  const { agent } = status;
  const code = (text) => text && h("code", foreign(text));
  const facts = {
    task: status.label?.length > FITS_THE_TITLE && foreign(status.label),
    agent: agent.name && foreign([agent.name, agent.model, agent.provider].filter(Boolean).join(" · ")),
    machine: status.machine && foreign(status.machine.name),
    workspace: code(status.workspace),
    started: dateTime(order[0]),
    checkpoint: foreign(checkpointName(status.checkpoint)),
    actions: number(status.actionCount),
    restarts: status.restarts > 0 && number(status.restarts),
    deadline: status.deadline && dateTime(status.deadline),
    undoUntil: !status.closed && status.undoUntil && dateTime(status.undoUntil),
    leftovers: agent.leftovers?.length > 0 && foreign(agent.leftovers.join(", ")),
    unprotected: status.unprotected?.length > 0 && foreign(status.unprotected.join(", ")),
    id: code(status.runId),
    trace: !links.trace && code(traceId),
  };
  const row = ([name, value]) => value && h("div", { key: name }, h("dt", t(`facts.${name}`)), h("dd", value));
  return h(
    "section.facts",
    { "aria-labelledby": "facts-title" },
    h("h2", { id: "facts-title" }, t("facts.title")),
    h("dl", Object.entries(facts).map(row)),
    h("div.links", link(links.trace, t("facts.openTrace")), link(links.temporal, t("facts.openTemporal"))),
    notices.length > 0 && [
      h("h2", t("facts.notes")),
      h(
        "ul.notes",
        { lang: "en" },
        notices.map((text) => h("li", foreign(text))),
      ),
    ],
  );
}

function link(href, words) {
  return (
    /^https?:\/\//i.test(href) && h("a.button", { href, target: "_blank", rel: "noreferrer" }, words, icon("external"))
  );
}
