// The transcript or output. It opens at its last lines, and grows at both ends.

import { h, redraw } from "../dom.js";
import { t, unmasked } from "../i18n.js";
import { button, empty, errorInWords, loaded, problem } from "../parts.js";
import { Resource } from "../resource.js";

const LINES_AT_FIRST = 60;
const MOST_BEHIND = 256_000;
const MOST_PIECES = 2000;

const isAtEnd = () =>
  window.scrollY > 0 && window.scrollY + window.innerHeight >= document.documentElement.scrollHeight - 4;

export class Output {
  #run;
  #newer = new Resource();
  /** `{key, text, from, to}`, in order. */
  #pieces = [];
  /** The start of the first piece, which has been loaded but not asked for. */
  #folded = "";
  #earlier = { isLoading: false, error: null };

  constructor(run) {
    this.#run = run;
  }

  async #loadNewer() {
    const end = this.#pieces.at(-1)?.to;
    const { size } = this.#run.view.output;
    const startsOver = end === undefined || size - end > MOST_BEHIND;
    const piece = await this.#run.get("output", startsOver ? {} : { from: end });
    if (startsOver) {
      const lines = piece.text.split("\n");
      this.#folded = lines
        .slice(0, -LINES_AT_FIRST)
        .map((line) => `${line}\n`)
        .join("");
      this.#pieces = [{ ...piece, key: piece.from, text: lines.slice(-LINES_AT_FIRST).join("\n") }];
    } else if (piece.to > end) {
      this.#pieces.push({ ...piece, key: piece.from });
      if (this.#pieces.length > MOST_PIECES) [this.#pieces, this.#folded] = [this.#pieces.slice(1), ""];
      // A reader who has scrolled to the very end is following it.
      if (isAtEnd()) redraw(() => window.scrollTo(0, document.documentElement.scrollHeight));
    }
    return piece;
  }

  async #loadEarlier() {
    const [first] = this.#pieces;
    this.#earlier = { isLoading: true, error: null };
    redraw();
    try {
      const piece = this.#folded
        ? { text: this.#folded, from: first.from }
        : await this.#run.get("output", { before: first.from });
      if (this.#pieces[0] === first)
        [this.#pieces, this.#folded] = [[{ ...piece, key: `before ${first.key}` }, ...this.#pieces], ""];
    } catch (error) {
      this.#earlier.error = error;
    }
    this.#earlier.isLoading = false;
    redraw();
  }

  view() {
    // A viewer gets an unfinished last word only once the command has ended.
    const { output, status } = this.#run.view;
    const edition = `${output.size} ${status.agent.status} ${this.#pieces.at(-1)?.to} ${Boolean(this.#run.feed.error)}`;
    const newer = this.#newer.want(edition, () => this.#loadNewer());
    const { isLoading, error } = this.#earlier;
    const hasEarlier = Boolean(this.#folded) || this.#pieces[0]?.from > 0;
    const hasText = hasEarlier || this.#pieces.some((piece) => piece.text.trim());
    return h(
      "div.output.surface",
      { tabindex: -1 },
      hasEarlier &&
        button(
          { class: "button quiet wide", disabled: isLoading, onclick: () => this.#loadEarlier() },
          t("output.earlier"),
        ),
      error && problem(errorInWords(error)),
      hasText &&
        h(
          "pre.text",
          this.#pieces.map((piece) => (piece.view ??= h("span", { key: piece.key }, unmasked(piece.text)))),
        ),
      loaded(newer, () => !hasText && empty("question", t("output.none"))),
    );
  }
}
