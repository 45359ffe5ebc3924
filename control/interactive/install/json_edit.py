"""Adding to and removing from JSON settings, leaving every other byte as it is: comments, order, spacing, line ends."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from takeback.contract.bounded_parsing import MOST_SETTINGS_ITEMS
from takeback.supervision.agents.jsonc import is_comment, settings_in, tokens_in

JsonPath = tuple[str | int, ...]


@dataclass
class _Node:
    start: int
    """Of its key, if it has one."""
    opens: int
    end: int
    key: str | None
    comma: int | None = None
    """The one after it."""
    items: list["_Node"] = field(default_factory=list)


class JsonText:
    def __init__(self, text: str, source: str, most_items: int = MOST_SETTINGS_ITEMS) -> None:
        self._source = source
        self._most_items = most_items
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._set(text if text.strip("\ufeff \t\r\n") else text + "{}" + self._newline)

    def get(self, location: JsonPath) -> Any:
        """Return the value at a location, or None if there is none."""
        value: Any = self._value
        for step in location:
            value = value[step] if isinstance(step, int) else value.get(step) if isinstance(value, dict) else None
        return value

    def add(self, location: JsonPath, key: str | None, value: object) -> None:
        """Add a value to the end of an object or, with no key, of a list."""
        node = self._find(location)
        text = self.text
        last = node.items[-1] if node.items else None
        close = node.end - 1
        at = len(text[:close].rstrip())
        named = "" if key is None else f"{json.dumps(key, ensure_ascii=False)}: "
        if "\n" not in (text[node.opens : close] if last else text.strip()) and self._root.items:
            new = f"{' ' if last else ''}{named}{json.dumps(value, ensure_ascii=False)}"
            rest = text[at:]
        else:
            outer = self._indent_at(node.opens)
            unit = self._unit
            indent = self._indent_at(last.start) if last else outer + unit
            lines = (named + json.dumps(value, indent=unit, ensure_ascii=False)).split("\n")
            new = "".join(self._newline + indent + line for line in lines)
            rest = text[at:] if last or "\n" in text[at:close] else self._newline + outer + text[close:]
        if last and last.comma is None:
            self._set(f"{text[: last.end]},{text[last.end : at]}{new}{rest}")
        else:
            self._set(f"{text[:at]}{new}{',' if last else ''}{rest}")

    def remove(self, location: JsonPath) -> None:
        parent = self._find(location[:-1])
        node = self._find(location)
        text = self.text
        before = text[: node.start]
        after = text[node.end :]
        if node.comma is not None:
            after = text[node.end : node.comma] + text[node.comma + 1 :]
        elif len(parent.items) > 1 and (comma := parent.items[-2].comma) is not None:
            before = text[:comma] + text[comma + 1 : node.start]
        if re.match(r"[ \t]*\r?\n", after) or not [*tokens_in(before)][-1][0].startswith("//"):
            before = before.rstrip()
        if len(before) == parent.opens + 1 and after.lstrip()[0] in "}]":
            after = after.lstrip()
        self._set(before + after)

    def is_bare(self, location: JsonPath) -> bool:
        """Whether an object or list is empty, with no comment in it."""
        node = self._find(location)
        return not self.text[node.opens + 1 : node.end - 1].strip()

    @property
    def is_strict(self) -> bool:
        try:
            json.loads(self.text.removeprefix("\ufeff"))
        except ValueError:
            return False
        return True

    def _set(self, text: str) -> None:
        self._value = settings_in(text, self._source, self._most_items)
        self.text = text
        top = _Node(0, 0, 0, None)
        open_ = [top]
        key = None
        tokens = [token for token in tokens_in(text) if not is_comment(token)]
        for token, following in zip(tokens, [*tokens[1:], None], strict=True):
            if token[0] in "}]":
                open_.pop().end = token.end()
            elif token[0] == ",":
                for item in open_[-1].items[-1:]:
                    item.comma = token.start()
            elif following and following[0] == ":":
                key = token
            elif token[0] != ":":
                node = _Node((key or token).start(), token.start(), token.end(), key and json.loads(key[0]))
                open_[-1].items.append(node)
                open_ += [node] * (token[0] in "{[")
                key = None
        self._root = top.items[0]

    def _find(self, location: JsonPath) -> _Node:
        node = self._root
        for step in location:
            # Of a key that is there twice, the last counts.
            node = node.items[step] if isinstance(step, int) else [i for i in node.items if i.key == step][-1]
        return node

    def _indent_at(self, offset: int) -> str:
        line = self.text[self.text.rfind("\n", 0, offset) + 1 : offset]
        return line[: len(line) - len(line.lstrip(" \t"))]

    @property
    def _unit(self) -> str:
        return next((self._indent_at(item.start) for item in self._root.items), "") or "  "
