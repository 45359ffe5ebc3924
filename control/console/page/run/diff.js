// Changes to files, to git and outside the workspace.

import { h } from "../dom.js";
import { foreign, language, number, t, unmasked } from "../i18n.js";
import { icon } from "../icons.js";
import { button } from "../parts.js";

const LINES_OPEN_AT_FIRST = 400;
const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;
const drawn = new WeakMap();

export const isEmpty = ({ files, git, effects }) => !files.length && !git.length && !effects.length;

/**
 * The same description for the same diff, so that a redraw passes over its many lines.
 * With `byPath`, each file has a button that calls its `undo`.
 */
export function diffView(diff, byPath) {
  const edition = `${language} ${byPath?.isBusy}`;
  if (drawn.get(diff)?.edition !== edition) drawn.set(diff, { edition, view: describe(diff, byPath) });
  return drawn.get(diff).view;
}

function describe({ files, git, effects, truncated }, byPath) {
  let room = LINES_OPEN_AT_FIRST;
  const file = (each, index) => {
    const lines = patchLines(each.patch ?? "");
    room -= lines.length;
    return block(fileTitle(each), lines, index === 0 || room >= 0, byPath && undoButton(each, byPath));
  };
  return h(
    "div.diff",
    files.map(file),
    git.length > 0 &&
      block(
        h("span.diff-path", t("diff.git")),
        git.map((text) => line("same", "", "", text)),
        true,
      ),
    effects.map((effect) =>
      block(h("span.diff-path", foreign(effect.label)), (effect.lines ?? []).map(effectLine), true),
    ),
    truncated && h("p.cut", t("diff.truncated")),
  );
}

function block(title, lines, open, choice) {
  const body = lines.length
    ? h("details", { open }, h("summary.diff-title", icon("forward"), title), h("div.diff-lines", lines))
    : h("div.diff-title", icon("file"), title);
  return h("div.diff-file", { class: choice && "has-choice" }, choice, body);
}

function undoButton({ path, oldPath }, { isBusy, undo }) {
  const name = t("diff.undoPath", { path: unmasked(path) });
  const onclick = () => undo([path, oldPath].filter(Boolean));
  return button({ class: "button quiet", "aria-label": name, disabled: isBusy, onclick }, icon("undo"), t("do.undo"));
}

function fileTitle({ path, oldPath, status, added, removed, remark }) {
  return [
    h(
      "span.diff-path",
      oldPath && [foreign(oldPath), " → "],
      foreign(path),
      remark && h("span.diff-remark", foreign(remark)),
    ),
    " ",
    status !== "modified" && h("span.pill.tone-plain", t(`diff.${status}`)),
    " ",
    added > 0 && h("span.added", `+${number(added)}`),
    " ",
    removed > 0 && h("span.removed", `−${number(removed)}`),
  ];
}

function patchLines(patch) {
  let [before, after] = [null, null];
  return patch
    .replace(/\n$/, "")
    .split("\n")
    .flatMap((text) => {
      const hunk = HUNK.exec(text);
      if (hunk) {
        const isFirst = before === null;
        [before, after] = [Number(hunk[1]), Number(hunk[2])];
        return isFirst ? [] : line("gap", "⋯", "", "");
      }
      if (before === null) return !text || /^(---|\+\+\+) /.test(text) ? [] : line("gap", "", "", text);
      if (text[0] === "+") return line("add", after++, "+", text.slice(1));
      if (text[0] === "-") return line("remove", before++, "−", text.slice(1));
      if (text[0] === "\\") return line("gap", "", "", t("diff.noNewline"));
      before += 1;
      return line("same", after++, "", text.slice(1));
    });
}

const effectLine = (text) => line({ "+": "add", "-": "remove" }[text[0]] ?? "same", "", "", text);

function line(kind, place, sign, text) {
  const margin = h("span.line-number", { "aria-hidden": true }, String(place));
  return h(`div.line.line-${kind}`, margin, h("span.line-sign", sign), h("span.line-text", unmasked(text)));
}
