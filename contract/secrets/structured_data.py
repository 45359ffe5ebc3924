"""Finding secrets by where they stand in a structure: a table's column, an INSERT, or a Secret of Kubernetes."""

from collections.abc import Iterator

from takeback.contract.secrets.names import is_reference, is_secret_column
from takeback.contract.secrets.nested_values import (
    NO_VALUE,
    Span,
    block_values,
    compiled,
    indented_block,
    statement_values,
)

_HEADING = r"""(?m)^(?=[\w "'|*.-]{0,200}?([,;\t|]))[\w "'*.,;\t|-]{3,2000}+\r?$"""
_RULE = r"[\s|:+=-]*+"
_NAMED_ROW = (
    r"(?m)^[ +-]*+\| *+[*`]{0,2}([\w -]{1,60}+)[*`]{0,2} *+\| *+([^|\n]*[^|\s]) *+\|(?![^\n]*+\n[ +-]*+\|[ :]*+--)"
)
_INSERT = r"(?i)\binto\s++[^\s(]{1,200}+\s*+\(([^()]{1,4000}+)\)\s*+values\s*+(?=\()"
_SQL_PIECE = r"'(?:''|\\.|[^'\\])*+'|\"[^\"\n]*+\"|[(),]|[^\s(),']++"
_SECRET_KIND = r"""\bkind"?: *+["']?Secret\b"""
_SECRET_DATA = r"""(?<![\w"])"?(?:data|stringData)"?:[ \t]*+(?:(\r?\n)|(?=\{))"""


def tabled_values(text: str) -> Iterator[Span]:
    if "\n" in text:
        yield from _columns(text)
    if "|" in text:
        rows = compiled(_NAMED_ROW).finditer(text)
        yield from (row.span(2) for row in rows if _is_secret(row[1]) and _is_value(row[2]))
    if "(" in text:
        yield from _inserted(text)
    if "Secret" in text:
        yield from _kubernetes_data(text)


def _is_secret(heading: str) -> bool:
    name = heading.strip("\"'`*[] \t\r\n")
    return name.count(" ") < 3 and name.lower() not in ("pass", "auth", "signature") and is_secret_column(name)


def _is_value(cell: str) -> bool:
    return not is_reference(cell.strip("\"'")) and not compiled(NO_VALUE).fullmatch(cell)


def _columns(text: str) -> Iterator[Span]:
    """The cells beneath a secret's name, for as long as the lines have as many cells as the heading."""
    position = 0
    while heading := compiled(_HEADING).search(text, position):
        position = heading.end()
        mark = heading[1]
        names = heading[0].split(mark)
        is_code = mark != "|" and (heading[0][0].isspace() or not names[-1].strip())
        secret = [] if is_code else [index for index, name in enumerate(names) if _is_secret(name)]
        if not secret:
            continue
        is_markdown_row = mark == "|" and not _is_rule_at(text, position) and heading[0].lstrip("+- ")[0] == "|"
        if is_markdown_row:
            continue
        cell = compiled(rf"""(?:^|(?<=[{mark}]))[ ]*+("(?:[^"]|"")*+"|[^{mark}]*+)""")
        while row := compiled(r"\n([^\r\n]++)\r?").match(text, position):
            if not compiled(_RULE).fullmatch(row[1]):
                cells = list(cell.finditer(row[1]))
                if len(cells) <= max(secret[0], 1):
                    break
                for found in (cells[index] for index in secret if index < len(cells)):
                    if (value := found[1].rstrip()) and _is_value(value):
                        yield row.start(1) + found.start(1), row.start(1) + found.start(1) + len(value)
            position = row.end()


def _is_rule_at(text: str, position: int) -> bool:
    return compiled(r"\n[ |:+]*+-[-|]").match(text, position) is not None


def _inserted(text: str) -> Iterator[Span]:
    position = 0
    while insert := compiled(_INSERT).search(text, position):
        secret = {index for index, name in enumerate(insert[1].split(",")) if _is_secret(name)}
        position = insert.end()
        depth = 0
        column = 0
        for piece in compiled(_SQL_PIECE).finditer(text, position) if secret else ():
            word = piece[0]
            if depth <= 0 and word not in ("(", ","):
                break
            position = piece.end()
            depth += (word == "(") - (word == ")")
            column = 0 if depth == 0 else column + (word == "," and depth == 1)
            if column in secret and (word[0] in "'\"" or word.isdigit()) and _is_value(word):
                yield piece.span()


def _kubernetes_data(text: str) -> Iterator[Span]:
    start = 0
    for document in text.split("\n---"):
        position = start
        end = start + len(document)
        start = end + len("\n---")
        if not compiled(_SECRET_KIND).search(document):
            continue
        while data := compiled(_SECRET_DATA).search(text, position, end):
            if data[1]:
                block = indented_block(text, data.start(), data.end())
                yield from block_values(text, block)
                position = block[1]
            else:
                spans, position = statement_values(text, data.end(), is_data=True)
                yield from spans
