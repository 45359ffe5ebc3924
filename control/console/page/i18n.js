// The catalogues in messages/, and numbers and times in the reader's language.

import { h, redraw, redrawIn } from "./dom.js";
import { recall, remember } from "./storage.js";

export const LANGUAGES = { en: "English", de: "Deutsch" };

const PLACEHOLDER = /\{(\w+)\}/;
const DIRECTION_CONTROLS = /[\u202a-\u202e\u2066-\u2069]/g;
const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];

export let language = "en";
let locale = "en";
let catalogue = {};
let formats = new Map();
let clockError = 0;

const languageOf = (tag) => tag.toLowerCase().split("-")[0];

export function preferredLanguage() {
  const wishes = [recall("language"), ...navigator.languages.map(languageOf)];
  return wishes.find((code) => Object.hasOwn(LANGUAGES, code)) ?? "en";
}

export async function loadLanguage(code) {
  const response = await fetch(new URL(`messages/${code}.json`, import.meta.url));
  catalogue = await response.json();
  language = document.documentElement.lang = code;
  locale = navigator.languages.find((tag) => languageOf(tag) === code && isLocale(tag)) ?? code;
  formats = new Map();
  redraw();
}

export async function switchLanguage(code) {
  await loadLanguage(code);
  remember("language", code);
}

function isLocale(tag) {
  try {
    return Boolean(new Intl.Locale(tag));
  } catch {
    return false;
  }
}

function format(kind, options = {}) {
  const key = kind + JSON.stringify(options);
  if (!formats.has(key)) formats.set(key, new Intl[kind](locale, options));
  return formats.get(key);
}

export const has = (key) => Object.hasOwn(catalogue, key);

function pieces(key, values, ofText) {
  const entry = catalogue[key] ?? key;
  const message =
    typeof entry === "string" ? entry : (entry[format("PluralRules").select(values.count)] ?? entry.other);
  return message.split(PLACEHOLDER).map((piece, index) => {
    if (index % 2 === 0) return piece;
    const value = values[piece];
    return typeof value === "number" ? number(value) : typeof value === "string" ? ofText(value) : value;
  });
}

/** A message as a string. `count` picks its plural form. */
export const t = (key, values = {}) => pieces(key, values, String).join("");

/** A message as nodes, for values that somebody else wrote. */
export const rich = (key, values) => pieces(key, values, foreign);

/** Somebody else's text, which cannot reorder what stands around it. */
export const foreign = (text) => h("bdi", unmasked(text));

/** At most so many characters, with a sign of the cut. */
export function shortened(text, most) {
  const characters = [...text];
  return characters.length > most ? `${characters.slice(0, most).join("")}…` : text;
}

/** Spells out the invisible characters that would make a name or a line of code read as another. */
export function unmasked(text) {
  return (text ?? "").replace(DIRECTION_CONTROLS, (mark) => `‹U+${mark.charCodeAt(0).toString(16).toUpperCase()}›`);
}

export const number = (value) => format("NumberFormat").format(value);

export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(bytes || 1) / 3));
  const unit = ["byte", "kilobyte", "megabyte", "gigabyte"][power];
  const options = { style: "unit", unit, unitDisplay: power ? "short" : "long", maximumFractionDigits: 1 };
  return format("NumberFormat", options).format(bytes / 1000 ** power);
}

/** Times are told by the server's clock, since a phone's may be wrong. */
export function setClock(serverTime) {
  clockError = Date.now() - Date.parse(serverTime);
}

const secondsTo = (at) => (Date.parse(at) - Date.now() + clockError) / 1000;

export const dateTime = (at) =>
  format("DateTimeFormat", { dateStyle: "medium", timeStyle: "short" }).format(new Date(at));

/** The time of day, with the date if that is not today's. */
export function clockTime(at) {
  const isToday = new Date(at).toDateString() === new Date().toDateString();
  const day = isToday ? {} : { month: "short", day: "numeric" };
  return format("DateTimeFormat", { ...day, hour: "numeric", minute: "2-digit" })
    .format(new Date(at))
    .replaceAll(" ", "\u00a0");
}

export function ago(at) {
  redrawIn(30_000);
  const seconds = -secondsTo(at);
  const [unit, length] = UNITS.find(([, each]) => seconds >= each) ?? [];
  const words = unit ? format("RelativeTimeFormat").format(-Math.floor(seconds / length), unit) : t("time.justNow");
  return h("time", { datetime: at, title: dateTime(at) }, words);
}

/** Such as 3 days. */
export function duration(seconds) {
  const [unit, length] = UNITS.find(([, each]) => seconds >= 2 * each) ?? ["second", 1];
  return format("NumberFormat", { style: "unit", unit, unitDisplay: "long" }).format(Math.round(seconds / length));
}

/** Such as 1:05:09. */
export function timeLeft(until) {
  const exact = Math.max(0, secondsTo(until));
  if (exact) redrawIn((exact % 1) * 1000 + 10);
  const seconds = Math.ceil(exact);
  const twoDigits = (value) => format("NumberFormat", { minimumIntegerDigits: 2 }).format(value);
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  return [...(hours ? [number(hours), twoDigits(minutes)] : [number(minutes)]), twoDigits(seconds % 60)].join(":");
}
