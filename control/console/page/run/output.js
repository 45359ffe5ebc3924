// The transcript or output. It opens at its last lines, and grows at both ends.

import { h, redraw } from "../dom.js";
import { t, unmasked } from "../i18n.js";
import { button, empty, errorInWords, loaded, problem } from "../parts.js";
import { Resource } from "../resource.js";
import { Terminal } from "./terminal.js";

const LINES_AT_FIRST = 60;
const LINES_IN_A_BLOCK = 200;
const MOST_BEHIND = 256_000;
const MOST_PIECES = 2000;

const isAtEnd = () =>
  window.scrollY > 0 && window.scrollY + window.innerHeight >= document.documentElement.scrollHeight - 4;

export class Output {
  #run;
  #newer = new Resource();
  /** `{text, from, to}`, in order, as the server sent them. */
  #pieces = [];
  #terminal = new Terminal();
  /** How many lines at the top have been loaded but not asked for. */
  #folded = 0;
  #earlier = { isLoading: false, error: null };
  #blocks = null;

  constructor(run) {
    this.#run = run;
  }

  #get = (query) => this.#run.get("output", { ...query, cursor: true });

  /** A piece may draw over the lines of those before it, so all are drawn again. */
  #show(pieces) {
    [this.#pieces, this.#terminal, this.#folded, this.#blocks] = [pieces, new Terminal(), 0, null];
    pieces.forEach((piece) => this.#terminal.write(piece.text));
  }

  async #loadNewer() {
    const end = this.#pieces.at(-1)?.to;
    const { size } = this.#run.view.output;
    const startsOver = end === undefined || size - end > MOST_BEHIND;
    const piece = await this.#get(startsOver ? {} : { from: end });
    if (startsOver) {
      this.#show([piece]);
      this.#folded = Math.max(0, this.#terminal.lines.length - LINES_AT_FIRST);
    } else if (piece.to > end) {
      this.#pieces.push(piece);
      this.#terminal.write(piece.text);
      this.#blocks = null;
      if (this.#pieces.length > MOST_PIECES) this.#show(this.#pieces.slice(MOST_PIECES / 2));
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
      const earlier = this.#folded ? [] : [await this.#get({ before: first.from })];
      if (this.#pieces[0] === first) this.#show([...earlier, ...this.#pieces]);
    } catch (error) {
      this.#earlier.error = error;
    }
    this.#earlier.isLoading = false;
    redraw();
  }

  /** In blocks, so that new lines leave the others, and a selection in them, alone. */
  #text() {
    if (this.#blocks) return this.#blocks;
    const { lines } = this.#terminal;
    this.#blocks = [];
    for (let start = this.#folded; start < lines.length; start += LINES_IN_A_BLOCK) {
      const end = start + LINES_IN_A_BLOCK;
      const text = lines.slice(start, end).join("\n") + (end < lines.length ? "\n" : "");
      this.#blocks.push(h("span", { key: start }, unmasked(text)));
    }
    return this.#blocks;
  }

  view() {
    // A viewer gets an unfinished last word only once the command has ended.
    const { output, status } = this.#run.view;
    const edition = `${output.size} ${status.agent.status} ${this.#pieces.at(-1)?.to} ${Boolean(this.#run.feed.error)}`;
    const newer = this.#newer.want(edition, () => this.#loadNewer());
    const { isLoading, error } = this.#earlier;
    const hasEarlier = this.#folded > 0 || this.#pieces[0]?.from > 0;
    const hasText = hasEarlier || this.#terminal.lines.some((line) => line.trim());
    return h(
      "div.output.surface",
      { tabindex: -1 },
      hasEarlier &&
        button(
          { class: "button quiet wide", disabled: isLoading, onclick: () => this.#loadEarlier() },
          t("output.earlier"),
        ),
      error && problem(errorInWords(error)),
      hasText && h("pre.text", this.#text()),
      loaded(newer, () => !hasText && empty("question", t("output.none"))),
    );
  }
}
