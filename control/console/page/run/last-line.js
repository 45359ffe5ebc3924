// The last thing that a failed command printed, which most often says why. It stays while a retry prints on.

import { h } from "../dom.js";
import { shortened, t, unmasked } from "../i18n.js";
import { Resource } from "../resource.js";
import { Terminal } from "./terminal.js";

const LONGEST = 300;

export class LastLine {
  #run;
  #line = new Resource();

  constructor(run) {
    this.#run = run;
  }

  async #load({ id, outputEnd }) {
    const { text } = await this.#run.get("output", { before: outputEnd, cursor: true });
    return { id, text: new Terminal().write(text).lines.findLast((line) => line.trim()) };
  }

  view() {
    const { card, output, status } = this.#run.view;
    if (!output || status.agent.name || !["exit", "hang"].includes(card?.cause)) return null;
    const { data } = this.#line.want(card.id, () => this.#load(card));
    return (
      data?.id === card.id &&
      data.text &&
      h("div.last-line", h("p.small.muted", t("card.lastLine")), h("samp", unmasked(shortened(data.text, LONGEST))))
    );
  }
}
