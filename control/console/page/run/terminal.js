// The lines that a terminal would show, so that a progress bar is one line however often it is drawn.

const [ERASE_LINE, ERASE_BELOW, UP, DOWN] = "\x1c\x1d\x1e\x1f";
const CODE_OR_TEXT = /[\n\r\b\x1c-\x1f]|[^\n\r\b\x1c-\x1f]+/g;

/** It takes the server's text with `cursor` codes. A line that is drawn again is replaced whole. */
export class Terminal {
  lines = [""];
  #row = 0;
  #startsOver = false;

  write(text) {
    for (const [piece] of text.matchAll(CODE_OR_TEXT)) this.#take(piece);
    return this;
  }

  #take(piece) {
    const line = this.lines[this.#row];
    if (piece === "\n" || piece === DOWN) this.#moveTo(this.#row + 1);
    else if (piece === UP) this.#moveTo(Math.max(0, this.#row - 1));
    else if (piece === "\r") this.#startsOver = true;
    else if (piece === ERASE_LINE) this.lines[this.#row] = "";
    else if (piece === ERASE_BELOW) this.lines.splice(this.#row, Infinity, this.#startsOver ? "" : line);
    else if (piece === "\b") this.lines[this.#row] = this.#startsOver ? line : line.replace(/.$/u, "");
    else [this.lines[this.#row], this.#startsOver] = [this.#startsOver ? piece : line + piece, false];
  }

  #moveTo(row) {
    [this.#row, this.#startsOver] = [row, true];
    this.lines[row] ??= "";
  }
}
