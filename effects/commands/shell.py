"""Splitting a shell line into its simple commands, with tree-sitter's grammar for bash. Nothing is expanded or run."""

import os
import re
from collections.abc import Iterator

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from takeback.effects.commands.known import UNSEEN

_BASH = Language(tree_sitter_bash.language())


def commands_in(line: str) -> Iterator[tuple[list[str], str]]:
    """Yield each command's words, and the text that the line gives it as standard input."""
    source = line.encode(errors="replace")
    nodes: list[tuple[Node, list[Node]]] = [(Parser(_BASH).parse(source).root_node, [])]
    while nodes:
        node, outer = nodes.pop()
        nodes += reversed(_with_redirects(node, outer))
        if node.type == "command":
            redirects = [*node.children_by_field_name("redirect"), *outer]
            words = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
            for redirect in redirects:  # The grammar gives a redirect the words that follow its file.
                words += redirect.children_by_field_name("destination")[1:]
                words += redirect.children_by_field_name("argument")
            for part in _by_line(source, words):
                yield part, "\n".join(filter(None, map(_stdin_of, redirects))) or _piped(node)


def _piped(command: Node) -> str:
    """What the command before it in a pipeline writes."""
    node = command.parent if command.parent and command.parent.type == "redirected_statement" else command
    if not (node.prev_sibling and node.prev_sibling.type in ("|", "|&")):
        return ""
    writer = node.prev_named_sibling
    if writer and [*map(_unquoted, writer.children_by_field_name("name"))] == ["echo"]:
        return " ".join(map(_unquoted, writer.children_by_field_name("argument")))
    return UNSEEN


def _by_line(source: bytes, words: list[Node]) -> list[list[str]]:
    """Split a command's words at line breaks.

    After a long pipeline, the grammar may take the next lines for more words of its last command.
    """
    parts: list[list[str]] = [[]]
    for before, word in zip([*words[:1], *words], words, strict=False):
        text = _unquoted(word)
        if re.search(rb"(?<!\\)\n", source[before.end_byte : word.start_byte]) or _text(word).startswith("\n"):
            parts.append([])
        if parts[-1] or not re.match(r"\w+=", text):
            parts[-1].append(text if parts[-1] else text.strip())
    return parts


def _with_redirects(node: Node, outer: list[Node]) -> list[tuple[Node, list[Node]]]:
    """A node's children, each with the redirects that apply to it.

    The grammar hangs the redirects of a list's or a pipeline's last command on the whole.
    """
    children: list[tuple[Node, list[Node]]] = [(child, []) for child in node.named_children]
    if children and node.type == "redirected_statement":
        children[0][1].extend([*node.named_children[1:], *outer])
    elif children and node.type in ("list", "pipeline", "negated_command"):
        children[-1][1].extend(outer)
    return children


def _stdin_of(redirect: Node) -> str:
    if redirect.type == "file_redirect" and re.match(r"0?<(?!\s*/dev/null)", _text(redirect)):
        return UNSEEN
    if redirect.type == "herestring_redirect":
        return "".join(map(_unquoted, redirect.named_children))
    return "".join(_text(child) for child in redirect.children if child.type == "heredoc_body")


def _unquoted(node: Node) -> str:
    text = _text(node)
    match node.type:
        case "command_name" | "concatenation":
            return "".join(map(_unquoted, node.children))
        case "word":
            return re.sub(r"\\(.)", r"\1", text)
        case "raw_string":
            return text[1:-1]
        case "string":
            return re.sub(r'\\([$`"\\])', r"\1", text[1:-1])
        case "ansi_c_string":
            return text[2:-1].replace("\\n", "\n").replace("\\'", "'")
    return text


def _text(node: Node) -> str:
    return os.fsdecode(node.text or b"")
