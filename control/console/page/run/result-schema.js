// The form that a step's result must have, from its JSON Schema. No name of a class is shown.

import { h } from "../dom.js";
import { foreign, has, rich, t } from "../i18n.js";

const DEEPEST = 3;
const EXAMPLES = { string: "…", integer: 0, number: 0, boolean: false };

const resolved = (schema, root) => (schema.$ref ? (root.$defs?.[schema.$ref.split("/").at(-1)] ?? {}) : schema);
const formsOf = (schema, root) => (schema.anyOf ?? schema.oneOf ?? [schema]).map((each) => resolved(each, root));
const valuesOf = (form) => form.enum ?? ("const" in form ? [form.const] : null);

export function schemaView(root) {
  return h(
    "div.result-fields",
    h("p.muted", rich("schema.needs", { type: typeInWords(root, root) })),
    fields(root, root, 0),
  );
}

function typeInWords(schema, root) {
  const words = (form) =>
    valuesOf(form)?.map((value) => JSON.stringify(value)) ??
    t(
      has(`schema.${form.format}`)
        ? `schema.${form.format}`
        : has(`schema.${form.type}`)
          ? `schema.${form.type}`
          : "schema.any",
    );
  return formsOf(schema, root).flatMap(words).join(t("schema.or"));
}

/** Those of an object, or of the objects in a list. */
function fields(schema, root, depth) {
  const forms = formsOf(schema, root).flatMap((form) => (form.items ? formsOf(form.items, root) : form));
  const { properties, required = [] } = forms.find((form) => form.properties) ?? {};
  const field = ([name, inner]) =>
    h(
      "li",
      h("code", foreign(name)),
      ": ",
      foreign(typeInWords(inner, root)),
      !required.includes(name) && ` ${t("schema.optional")}`,
      fields(inner, root, depth + 1),
    );
  return properties && depth < DEEPEST && h("ul.result-fields", Object.entries(properties).map(field));
}

export const exampleOf = (root) => JSON.stringify(example(root, root, 0));

function example(schema, root, depth) {
  const [form] = formsOf(schema, root);
  if (valuesOf(form)) return valuesOf(form)[0];
  if (form.type === "array") return form.items && depth < DEEPEST ? [example(form.items, root, depth + 1)] : [];
  if (form.type !== "object") return EXAMPLES[form.type] ?? null;
  const names = depth < DEEPEST ? (form.required ?? []) : [];
  return Object.fromEntries(names.map((name) => [name, example(form.properties?.[name] ?? {}, root, depth + 1)]));
}
