// A run's phase, which the API calls `standing`, with its words, tone and icon.

import { h } from "./dom.js";
import { t } from "./i18n.js";
import { icon } from "./icons.js";

const LOOKS = {
  decision: ["bad", "alert"],
  approval: ["warn", "question"],
  answer: ["warn", "question"],
  takenOver: ["warn", "person"],
  held: ["warn", "pause"],
  reverting: ["busy", "spinner"],
  retrying: ["busy", "spinner"],
  starting: ["busy", "spinner"],
  running: ["busy", "play"],
  waiting: ["plain", "clock"],
  recording: ["busy", "dot"],
  rolledBack: ["plain", "undo"],
  partlyRolledBack: ["warn", "undo"],
  notRedone: ["warn", "alert"],
  finished: ["good", "check"],
  failed: ["bad", "cross"],
  stopped: ["plain", "stop"],
  closed: ["plain", "lock"],
};

/** `run` is a row of the list, or a run's view. */
export function standingOf({ standing: name }) {
  const [tone, iconName] = LOOKS[name];
  return { name, tone, icon: iconName, words: t(`standing.${name}`) };
}

export const pill = (standing) => h(`span.pill.tone-${standing.tone}`, standing.words);
export const badge = (tone, iconName) => h(`span.badge.tone-${tone}`, icon(iconName));
