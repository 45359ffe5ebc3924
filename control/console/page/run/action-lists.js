// Lists of actions, each with its lines, as a preview and a result have them.

import { h } from "../dom.js";
import { foreign, rich, t } from "../i18n.js";
import { icon } from "../icons.js";

const ACTIONS_SHOWN = 8;
const LINES_SHOWN = 6;
const SHORT_ID = 8;

export function actionList(name, title, actions, linesOf = () => []) {
  const item = (action) =>
    h(
      "li",
      h("p.preview-label", foreign(action.label), action.remark && [" ", h("span.muted", action.remark)]),
      abridged(
        "ul.preview-lines",
        linesOf(action).map((line) => h("li", line)),
        LINES_SHOWN,
      ),
    );
  return (
    actions.length > 0 &&
    h(`section.preview.preview-${name}`, h("h4", title), abridged("ul", actions.map(item), ACTIONS_SHOWN))
  );
}

/** What other processes changed meanwhile, for a preview or a result. */
export function keptList({ kept = [], keptCount: count }) {
  const lines = [
    ...kept.map(({ change, path }) => changeLine("keep", t(`kept.${change}`), h("code", foreign(path)))),
    ...(count > kept.length ? [t("preview.morePaths", { count: count - kept.length })] : []),
  ];
  const items = lines.map((line) => h("li", line));
  return (
    kept.length > 0 &&
    h(
      "section.preview.preview-kept",
      h("h4", t("kept.title", { count })),
      h("ul", h("li", abridged("ul.preview-lines", items, LINES_SHOWN))),
    )
  );
}

/** `verb` is one of `restore`, `delete`, `merge` and `keep`, and `words` say it in the right tense. */
export const changeLine = (verb, words, what) => [h(`span.will.will-${verb}`, words), " ", what];

/** Each ref that moves, with its commits. What else changes in git's state is there only in the server's words. */
export function gitLines({ refs, gitLines: all = [] }, words) {
  const shown = refs.filter(({ gitDir, description }) => all.includes(`${gitDir}: ${description}`));
  const others = all.filter((line) => !shown.some(({ gitDir, description }) => line === `${gitDir}: ${description}`));
  const line = (verb, what) => changeLine(verb, words[verb], h("span", what));
  return [
    ...shown.map((move) => line(move.new ? "restore" : "delete", refMove(move))),
    ...others.map((text) => line("restore", h("span", { lang: "en" }, foreign(text)))),
  ];
}

function refMove({ ref, old, new: now, loses, gains }) {
  const place = (id) => h("code", foreign(/^[0-9a-f]{40,}$/.test(id) ? id.slice(0, SHORT_ID) : id));
  const commits = (key, { newest, total }) =>
    total > 0 &&
    h(
      "span.ref-commits",
      rich(key, { count: total, subjects: newest.map(({ subject }) => t("ref.subject", { subject })).join(", ") }),
      total > newest.length && ", …",
    );
  return [
    h("code", foreign(ref)),
    ": ",
    old && now ? [place(old), " → ", place(now)] : place(old || now),
    commits("ref.loses", loses),
    commits("ref.gains", gains),
  ];
}

function abridged(name, items, most) {
  if (items.length <= most + 1) return items.length > 0 && h(name, items);
  const rest = h(
    "details.more",
    h("summary", icon("forward"), t("preview.more", { count: items.length - most })),
    h(name, items.slice(most)),
  );
  return [h(name, items.slice(0, most)), rest];
}
