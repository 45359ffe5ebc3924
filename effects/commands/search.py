"""Finding the well-known outward commands among a command's words, also behind shells, wrappers and containers.

`unprotected` names the databases that have no snapshot, and is empty if there is none.
"""

import os
import re
from collections.abc import Callable, Container, Iterator, Sequence

from takeback.effects.commands import known
from takeback.effects.commands.known import OUTWARD, SHELLS, SHORT_DRY_RUN, VALUED, WRAPPERS
from takeback.effects.commands.web_requests import changing_request

MOST_NAMED = 50
_DEEPEST = 8
_SEND_REQUESTS = {"curl": {"": ""}, "gh": {"api": ""}}

Finding = tuple[list[str], str]
"""A command's words, and why it cannot be undone."""


def search(words: Sequence[str], stdin: str, unprotected: str) -> list[Finding]:
    """Return the outward commands that these words run, with no limit on the cost."""
    found = list({tuple(each): (each, why) for each, why in _in_words(words, stdin, unprotected, 0)}.values())
    if len(found) > MOST_NAMED:
        rest = found[MOST_NAMED:]
        found[MOST_NAMED:] = [(rest[0][0], f"It is the first of {len(rest):,} more commands that reach other people.")]
    return found


def search_started(words: Sequence[str], unprotected: Callable[[], str]) -> list[Finding]:
    """Return the outward commands that a program which has just started runs by itself, or in a container.

    What a shell or a wrapper starts is seen when it does. Only a program that may change a database asks `unprotected`.
    """
    from takeback.effects.commands import known_database as table

    own = _unwrapped(list(words), known.LOADERS)
    program = _program(own)
    if _wrapper_of(own, WRAPPERS):
        return []
    may_change_database = program in table.CHANGES_DATABASE or program in table.CLIENTS
    if may_change_database or program in known.CONTAINER_PROGRAMS:
        return search(own, "", unprotected())
    return search(own, "", "") if program in OUTWARD or program in _SEND_REQUESTS else []


def effect_in(why: str) -> str:
    """Return what a finding does, without the name of the command that does it."""
    return why.rpartition("` ")[2]


def programs_behind(words: Sequence[str]) -> Iterator[str]:
    """Yield a command's program, and then each one that a wrapper such as `env` or `timeout` would start."""
    rest = list(words)
    while rest:
        yield rest[0]
        wrapper = _wrapper_of(rest, WRAPPERS.keys() - known.LOADERS)
        rest = _behind(wrapper, rest) if wrapper else []


def _in_line(line: str, outer: str, unprotected: str, depth: int) -> Iterator[Finding]:
    """Find the outward commands in a shell line. `outer` is the shell's own standard input."""
    if depth <= _DEEPEST and may_be_outward(line, unprotected):
        from takeback.effects.commands.shell import commands_in

        for words, stdin in commands_in(line):
            yield from _in_words(words, stdin or outer, unprotected, depth)


def _in_words(given: Sequence[str], stdin: str, unprotected: str, depth: int) -> Iterator[Finding]:
    words = _unwrapped(list(given))
    program = _program(words)
    arguments = words[1:]
    if program in SHELLS:
        script = _script(arguments, stdin)
        yield from _in_line(script, "" if script == stdin else stdin, unprotected, depth + 1)
    elif program == "eval":
        yield from _in_line(" ".join(arguments), stdin, unprotected, depth + 1)
    elif inner := _in_container(program, arguments):
        if depth < _DEEPEST:
            yield from _in_words(inner, stdin, unprotected, depth + 1)
    elif not _is_dry_run(program, arguments) and (said := _row_of(OUTWARD, program, arguments)):
        yield words, f"{said}."
    elif (request := changing_request(program, arguments)) and not _is_dry_run(program, arguments):
        sender = " ".join(request[: request.index("-X")])
        yield request, f"`{sender}` sends a request that may change something."
    elif unprotected and (said := _changes_database(program, arguments, stdin)):
        yield words, f"{said}, and takeback has no snapshot of {unprotected}."
    elif program in known.RUNS_PROGRAMS and depth < _DEEPEST:
        inner = _after_options(arguments, known.PROJECT_OPTIONS)
        yield from _in_words(inner[inner[:1] in (["run"], ["exec"], ["x"]) :], stdin, unprotected, depth + 1)


def _changes_database(program: str, arguments: list[str], stdin: str) -> str | None:
    from takeback.effects.commands import known_database as table

    if program in table.H_IS_HOST:
        arguments = [word for word in arguments if word != "-h"]
    if _is_dry_run(program, arguments) or any(word in arguments for word in table.CHANGES_NOTHING.get(program, ())):
        return None
    if program in table.CLIENTS:
        return f"`{program}` may write to a database" if table.client_writes(program, arguments, stdin) else None
    if program in known.CONTAINER_PROGRAMS:
        arguments = ["-v" if re.fullmatch("-[fs]*v[fs]*", word) else word for word in arguments]
    return _row_of(table.CHANGES_DATABASE, program, arguments)


def _row_of(table: dict[str, dict[str, str]], program: str, arguments: list[str]) -> str | None:
    for subcommand, what in table.get(program, {}).items():
        if not subcommand or _matches(program, subcommand.split(), arguments):
            return f"`{f'{program} {subcommand}'.replace('* ', '').strip()}` {what}"
    return None


def may_be_outward(line: str, unprotected: str) -> bool:
    """Whether a line names any known outward command. It rules most lines out with no parser."""
    words = {"", *re.findall(r"[\w-]+", line)}
    tables = [OUTWARD, _SEND_REQUESTS]
    if unprotected:
        from takeback.effects.commands.known_database import CHANGES_DATABASE, CLIENTS

        tables += [CHANGES_DATABASE, {program: {"": ""} for program in CLIENTS}]
    return any(
        # A flag of one letter may stand in a cluster.
        re.split("[ :.]", re.sub(r" -\w$", "", subcommand))[-1] in words
        for table in tables
        for program, subcommands in table.items()
        if program.partition(".")[0] in words
        for subcommand in subcommands
    )


def _in_container(program: str, arguments: list[str]) -> list[str]:
    """The command that `docker exec` or `docker run` starts, if these words are such a call."""
    if program not in known.CONTAINER_PROGRAMS:
        return []
    words = _after_options(arguments, known.CONTAINER_OPTIONS)
    if words[:1] in (["compose"], ["container"]):
        words = _after_options(words[1:], known.CONTAINER_OPTIONS)
    return _after_options(words[1:], known.CONTAINER_OPTIONS)[1:] if words[:1] in (["exec"], ["run"]) else []


def _after_options(words: list[str], valued: str) -> list[str]:
    at = 0
    while at < len(words) and words[at].startswith("-"):
        at += 2 if words[at] in valued.split() else 1
    return words[at:]


def _program(words: list[str]) -> str:
    """The bare name of a command's program, also from `/usr/bin/git`, `python3.12` or `vercel@latest`."""
    name = os.path.basename(words[0]).partition("@")[0] if words else ""
    return "python" if name.startswith("python") else name


def _unwrapped(words: list[str], wrappers: Container[str] = WRAPPERS) -> list[str]:
    while wrapper := _wrapper_of(words, wrappers):
        words = _behind(wrapper, words)
    return words


def _wrapper_of(words: list[str], wrappers: Container[str]) -> str | None:
    starts = (" ".join([_program(words), *words[1:length]]) for length in (3, 2, 1))
    return next((start for start in starts if start in wrappers), None)


def _behind(wrapper: str, words: list[str]) -> list[str]:
    at = wrapper.count(" ") + 1
    valued = WRAPPERS[wrapper].split()
    while at < len(words) and re.match(r"-|\w+=", words[at]):
        if wrapper == "command" and words[at] in ("-v", "-V"):
            return []
        at += 2 if words[at] in valued else 1
    return words[at + (wrapper == "timeout") :]


def _script(arguments: list[str], stdin: str) -> str:
    """The script that a shell is given to run, unless that is a file."""
    letters = ""
    rest = iter(arguments)
    for word in rest:
        if not word.startswith(("-", "+")):
            return word if "c" in letters else stdin if "s" in letters else ""
        if not word.startswith("--"):
            letters += word
            if word.endswith(("o", "O")):
                next(rest, None)
    return stdin


def _is_dry_run(program: str, arguments: list[str]) -> bool:
    is_dry_run = False
    for word in arguments:
        if word == "--":
            break
        if word in ("--help", "-help", "-h"):
            return True
        if word in ("--no-dry-run", "--dry-run=false", "--dry-run=none"):
            is_dry_run = False
        elif _is_dry_run_option(program, word):
            is_dry_run = True
    return is_dry_run


def _is_dry_run_option(program: str, word: str) -> bool:
    is_short_form = program in SHORT_DRY_RUN and re.fullmatch("-[fnquv]*n[fquv]*", word)
    return word.partition("=")[0] == "--dry-run" or bool(is_short_form)


def _matches(program: str, subcommand: list[str], arguments: list[str]) -> bool:
    valued = VALUED[program].split() if program in VALUED else None
    wanted, before = subcommand, ""
    for at, word in enumerate(arguments):
        if wanted[0] == "*" or wanted[0].startswith("-"):
            return wanted[-1] in arguments[at:]
        may_be_value = before in valued if valued else before.startswith("-") and "=" not in before
        is_a_value = valued and may_be_value
        if word == wanted[0] and not is_a_value:
            if not (wanted := wanted[1:]):
                return True
        elif not (may_be_value or word.startswith(("-", "+"))):
            return False
        before = word
    return False
