"""Parse the user's own arguments as yargs does, the parser of Gemini CLI and opencode."""

import re

from takeback.contract.errors import TakebackError
from takeback.supervision.agents.adapter import Start


def given(arguments: list[str], *flags: str) -> list[str]:
    """Return those of the flags that are there, each with its values.

    `--a-b` may be spelt `--aB`, and `-a -b` as `-ab`.
    """
    return _split(arguments, flags)[0]


def with_model(start: Start) -> list[str]:
    """Return the user's arguments with the model to use.

    A fallback's model replaces theirs, and the policy's default does not.
    """
    theirs, others = _split(start.arguments, ("-m", "--model"))
    users_model_wins = theirs and start.has_default_model
    if not start.model or users_model_wins:
        return start.arguments
    return ["--model", start.model, *others]


def refuse(agent: str, arguments: list[str], reasons: dict[tuple[str, ...], str]) -> None:
    for flags, reason in reasons.items():
        if found := given(arguments, *flags):
            raise TakebackError("bad_arguments", f"{agent} cannot be given {found[0]}: {reason}")


def _split(arguments: list[str], flags: tuple[str, ...]) -> tuple[list[str], list[str]]:
    found: list[str] = []
    others = current = list[str]()
    for argument in arguments:
        if argument.startswith("-"):
            current = others if _flags_in(argument).isdisjoint(flags) else found
        current.append(argument)
    return found, others


def _flags_in(argument: str) -> set[str]:
    name = argument.partition("=")[0]
    if name.startswith("--"):
        return {re.sub("[A-Z]", lambda capital: f"-{capital[0].lower()}", name)}
    return {f"-{letter}" for letter in name[1:]} if name[1:].isalpha() else set()
