// How a failure that a person has dealt with ends.

import { h } from "../dom.js";
import { t } from "../i18n.js";
import { exampleOf, schemaView } from "./result-schema.js";

/** `bound` gives a field's value and its listener. */
export function handBackForm(bound, { card, status }) {
  const { handBack: subject } = card;
  const { resultSchema } = status;
  const note = h(
    "label.field",
    t(subject === "agent" ? "handBack.noteToAgent" : "handBack.note"),
    h("input", { maxlength: 500, ...bound("note") }),
  );
  if (subject === "ended") return [h("p", t("handBack.ended")), note];
  const ending = bound("ending");
  const option = (value) => {
    const radio = h("input", {
      type: "radio",
      name: "ending",
      value,
      checked: ending.value === value,
      oninput: ending.oninput,
    });
    return h("label.option", radio, h("span", t(`handBack.${subject}.${value}`)));
  };
  const result = h("textarea.checked.code", {
    rows: 2,
    spellcheck: "false",
    autocapitalize: "off",
    placeholder: resultSchema && exampleOf(resultSchema),
    ...bound("result"),
  });
  return [
    h("div", { role: "radiogroup", "aria-labelledby": "sheet-title" }, option("done"), option("failed")),
    status.inWorkflow &&
      ending.value === "done" &&
      resultSchema?.type !== "null" && [
        h("label.field", t(resultSchema ? "handBack.result" : "handBack.anyResult"), result),
        resultSchema && schemaView(resultSchema),
      ],
    note,
  ];
}

export function handBackFields({ ending, result, note }, { card, status }) {
  const reason = note.trim() || undefined;
  if (ending === "failed" || card.handBack === "ended") return { raise: true, reason };
  if (!status.inWorkflow || !result.trim()) return { reason };
  try {
    return { result: JSON.parse(result, keepDigits), reason };
  } catch {
    throw new Error(t("handBack.notJson"));
  }
}

/** An id of twenty digits must not arrive rounded. */
function keepDigits(key, value, context) {
  if (typeof value !== "number") return value;
  if (context?.source && JSON.rawJSON) return JSON.rawJSON(context.source);
  if (Math.abs(value) > Number.MAX_SAFE_INTEGER) throw new RangeError(key);
  return value;
}
