// One run as the server last told it. Whatever order answers come in, it only moves forward.

import { get } from "../api.js";
import { redraw } from "../dom.js";
import { setClock } from "../i18n.js";
import { Feed } from "../live.js";

export const NO_QUESTION = "none";

/** An id can be used again, so the start counts first. Within one version, the output and the workspace still change. */
function isOlder(view, shown) {
  const age = ({ order: [startedAt, version], now }) => [
    new Date(startedAt).getTime(),
    version,
    new Date(now).getTime(),
  ];
  const [ours, theirs] = [age(shown), age(view)];
  return theirs.map((value, index) => value - ours[index]).find(Boolean) < 0;
}

export class Run {
  view = null;
  #changed;
  #waiting = new Set();

  /** `changed` gets the view before. */
  constructor(id, session, changed) {
    this.id = id;
    this.userName = session.name;
    this.mayChange = session.role === "operator";
    this.#changed = changed;
    this.feed = new Feed("run", { run: id }, (view) => this.#take(view));
  }

  get status() {
    return this.view.status;
  }

  /** Whether the agent can change the run at any moment. */
  get isAtWork() {
    return ["starting", "running"].includes(this.status.agent.status);
  }

  /** For `ifQuestion`. */
  get questionId() {
    return this.status.question?.id ?? NO_QUESTION;
  }

  get = (path, query) => get(`run/${path}`, { run: this.id, ...query });

  can = (command) => this.mayChange && this.status.can.includes(command);

  /** If this fails, the feed catches up. */
  async refresh() {
    const view = await get("run", { run: this.id }).catch(() => null);
    if (view) this.#take(view);
  }

  /** Resolves once the view meets the condition. */
  until(condition) {
    return new Promise((resolve) => {
      const check = () => {
        if (!condition(this.view)) return;
        this.#waiting.delete(check);
        resolve();
      };
      this.#waiting.add(check);
      check();
    });
  }

  #take(view) {
    const before = this.view;
    if (before && isOlder(view, before)) return;
    this.view = view;
    setClock(view.now);
    this.#changed(before);
    this.#waiting.forEach((check) => check());
    redraw();
  }
}
