// Small pieces that every view uses.

import { h } from "./dom.js";
import { foreign, has, rich, t } from "./i18n.js";
import { icon } from "./icons.js";

/** A disabled one still takes the focus, so that a keyboard's place is not lost while a request is out. */
export function button({ disabled, onclick, ...attributes }, ...children) {
  // The second half of a double click must not confirm what the first half has asked.
  const isIgnored = (event) => disabled || (event.detail > 1 && attributes.type === "submit");
  const pressed = (event) => (isIgnored(event) ? event.preventDefault() : onclick?.(event));
  return h("button", { type: "button", "aria-disabled": Boolean(disabled), ...attributes, onclick: pressed }, children);
}

export function form(name, submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return h(`form.${name}`, { onsubmit, novalidate: true }, children);
}

export const loading = () => h("p.loading", icon("spinner"), t("loading"));

export function empty(iconName, title, ...more) {
  return h("div.empty", icon(iconName), h("p.empty-title", title), more);
}

/** The server's own words are English and meant for the command line, so only an unforeseen error has them. */
export function errorInWords(error) {
  if (error.code === "depended_on" && error.labels.length)
    return rich("error.depended_on.named", { label: error.labels.at(-1) });
  if (error.code === "unmatched" && error.labels.length)
    return rich("error.unmatched.named", { paths: error.labels.join(", ") });
  if (has(`error.${error.code}`)) return t(`error.${error.code}`);
  return [t("error.other"), " ", h("span", { lang: "en" }, foreign(error.reason))];
}

export const problem = (words) => h("p.problem", { role: "alert" }, icon("alert"), h("span", words));

/** A resource's data through `view`, or why it is not there. */
export function loaded(resource, view) {
  if (!resource.error) return resource.data ? view(resource.data) : loading();
  if (resource.error.code === "not_local") return empty("info", t("error.not_local"));
  const again = button({ class: "button", onclick: () => resource.reload() }, t("tryAgain"));
  return h("div.failed-load", problem(errorInWords(resource.error)), again);
}

/** Items in a line, with a dot between them. */
export function dotted(name, ...items) {
  return h(
    `${name}.dotted`,
    items.map((item) => item && h("span", item)),
  );
}
