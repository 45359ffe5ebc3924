"""The simple commands in a shell line, read with tree-sitter's grammar for bash. Nothing is expanded or run."""

import os
import re
from collections.abc import Iterator

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BASH = Language(tree_sitter_bash.language())


def commands_in(line: str) -> Iterator[tuple[list[str], str]]:
    """Each one's words, and the text that the line feeds to it."""
    nodes = [Parser(_BASH).parse(line.encode(errors="replace")).root_node]
    while nodes:
        node = nodes.pop()
        nodes += reversed(node.named_children)
        if node.type == "command":
            redirects = [*node.children_by_field_name("redirect"), *_redirects_after(node)]
            words = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
            for redirect in redirects:  # The grammar gives a redirect the words that follow its file.
                words += redirect.children_by_field_name("destination")[1:]
                words += redirect.children_by_field_name("argument")
            yield [_unquoted(word) for word in words], "\n".join(map(_fed, redirects))


def _redirects_after(node: Node) -> list[Node]:
    """The grammar hangs those of a list's or a pipeline's last command on the whole."""
    while node.parent and node.parent.type in ("list", "pipeline", "negated_command") and not node.next_sibling:
        node = node.parent
    return node.parent.named_children[1:] if node.parent and node.parent.type == "redirected_statement" else []


def _fed(redirect: Node) -> str:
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
