"""Finding secrets in a text by how they are written.

Workflow code calls this for every label, so it is pure, takes linear time, and tries a rule only on a text that has
one of the rule's hints.
"""

import re
from collections.abc import Iterator

from takeback.contract.secrets.assignments import assigned_values
from takeback.contract.secrets.names import NAME_HINTS, is_recognisable, is_reference
from takeback.contract.secrets.nested_values import Span, compiled
from takeback.contract.secrets.structured_data import tabled_values

_ARGUMENT = r"""("[^"\n]*+"|'[^'\n]*+'|[^\s"']++)"""
_SAME_COMMAND = r"\b[^\n|;&]{0,200}?(?<=\s)"
_TOKEN_PREFIXES = (
    *("sk-", "sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_", "gsk_", "xai-", "hf_", "AIza", "ya29.", "eyJ"),
    *("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "pypi-Ag", "dckr_pat_", "dop_v1_", "shpat_"),
    *("xoxa-", "xoxb-", "xoxp-", "xoxs-", "xapp-", "AKIA", "ASIA", "SG.", "hvs.", "GOCSPX-", "AGE-SECRET-KEY-", "npm_"),
    "AKCp",
)
_ANY_PREFIX = "|".join(prefix.replace(".", r"\.") for prefix in _TOKEN_PREFIXES)
_OPTIONS_WITH_P = (
    "ackage|arallel|ass|ath|attern|edantic|erm|idfile|ipe|ix_fmt|latform|lugin|olicy|ort|refix|reset|retty|rint|rivate|"
    "roc|rofile|rogress|roject|ropert|roto|rovider|roxy|rune|thread|ub|urge|kg|bkdf|no:|ython|ointer|review|osition"
)

_RULES: tuple[tuple[tuple[str, ...], str], ...] = (
    (("://",), r"://[^\s/:@]{0,200}+:([^\s/]{1,500})@"),
    (("://",), r"://(?=[a-zA-Z_-]{0,200}+\d)([\w-]{16,500}+)@"),
    (("@tcp(",), r"(?<=\w):([^\s:]{1,200})@tcp\("),
    (("hooks",), r"(?:hooks\.slack\.com/\w++|discord(?:app)?\.com/api/webhooks|hooks\.zapier\.com)/([\w/-]++)"),
    (("bearer",), r"(?i)\bbearer\s{1,20}+(?![a-z]{1,14}(?![\w.~+/=-]))([\w.~+/=-]++)"),
    (("-u",), r"""(?<![\w-])(?:-u *+|--user[ =]++)["']?(?!\d++:\d)[^\s:/]{1,200}+:(?!//)([^\s"']++)"""),
    (("identified",), rf"""(?:IDENTIFIED (?:WITH \w++ )?BY |identified (?:with \w++ )?by (?=["'])){_ARGUMENT}"""),
    (("machine ",), r"\bmachine \S{1,200}+\s++login \S{1,200}+\s++password (\S++)"),
    (("pass:",), r"(?<=\s)pass:(\S++)"),
    (("mysql", "maria", "7z", "rar"), rf"\b(?:mysql\w*+|mariadb|7z[ar]?|(?:un)?rar){_SAME_COMMAND}-p{_ARGUMENT}"),
    (("sshpass",), rf"\bsshpass ++-p *+{_ARGUMENT}"),
    (
        ("login", "mongo"),
        rf"\b(?:login|mongo(?:sh|dump|restore|export|import)?)(?= ++-| ++\S++ ++-){_SAME_COMMAND}-p ++{_ARGUMENT}",
    ),
    (("redis-cli",), rf"\bredis-cli{_SAME_COMMAND}-a ++{_ARGUMENT}"),
    (("sqlcmd", "zip", "mosquitto"), rf"\b(?:sqlcmd|(?:un)?zip|mosquitto_\w++){_SAME_COMMAND}-P *+{_ARGUMENT}"),
    (("ldap",), rf"\bldap[a-z]++{_SAME_COMMAND}-w ++{_ARGUMENT}"),
    (("-stdin", "sudo -s"), rf"\becho (?:-n )?{_ARGUMENT} ?\|[^\n|]{{0,200}}?(?:--password-stdin|sudo -S)"),
    (
        ("chpasswd",),
        r"""\b(?:echo|printf) (?:-\w )?["']?[\w.$-]{1,64}+:([^\n|]{1,200}?)["']? ?\|[^\n|]{0,40}?chpasswd""",
    ),
    (("chpasswd",), r"""\bchpasswd *+<<< *+["']?[\w.$-]{1,64}+:([^\n"']++)"""),
    (
        ("htpasswd",),
        rf"\bhtpasswd(?=[^\n]{{0,40}}? -[a-zA-Z]{{0,8}}b)(?: ++-\w++(?: \d++)?)++"
        rf"(?: ++[^\s|;&>]{{1,200}}+){{1,2}} ++(?![|;&>]){_ARGUMENT}",
    ),
    (("secret",), rf"\bsecrets? ++(?:set|create){_SAME_COMMAND}(?:--body|-b|--value)[ =]++{_ARGUMENT}"),
    (("login(", "authenticate("), r"""(?i)(?:login|authenticate)\([^,()]{1,200}+,\s{0,80}+("[^"\n]*+"|'[^'\n]*+')"""),
    # For any other program, what follows -p is a password unless it is a port, a path, more flags or a longer option.
    (
        ("-p",),
        rf"""(?<![^\s"'`])-p(?!{_OPTIONS_WITH_P}|[/.~=]|[\d.:,-]++(?:/[a-z]++)?(?![^\s"']))(["']?[^\s"']{{6,}}+)""",
    ),
    # An identifier such as `npm_config_user_agent` has a token's prefix too, but only words after it.
    (
        tuple(prefix.lower() for prefix in _TOKEN_PREFIXES),
        rf"(?<![a-zA-Z0-9])(?!(?:npm|hf)_[a-z]{{1,12}}_|ASIA[A-Z]{{0,12}}_)((?:{_ANY_PREFIX})[\w.-]{{16,}}+)",
    ),
)
"""Hints in lower case, and a pattern whose group is the secret."""

_HINTS = tuple({hint for hints, _ in _RULES for hint in hints} | set(NAME_HINTS))
_LISTED_WORD = r"""(["'])([^\s"',]{1,200}+)\1(?:,\s{0,80}+|(?=\s{0,80}+\]))"""
_KEY_BEGINS = r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
_LONGEST_KEY = 16_000


def spans_by_pattern(text: str) -> Iterator[Span]:
    """Where secrets stand in a text, in no order. The spans may overlap."""
    lowered = text.lower()
    present = {hint for hint in _HINTS if hint in lowered}
    if not present:
        return
    if not present.isdisjoint(NAME_HINTS):
        yield from assigned_values(text)
        yield from tabled_values(text)
    versions = [text, _as_command_line(text)] if '"-' in text or "'-" in text else [text]
    for hints, pattern in _RULES:
        if not present.isdisjoint(hints):
            matches = (match for version in versions for match in compiled(pattern).finditer(version))
            yield from (match.span(1) for match in matches if _is_given(match[1]))
    if "PRIVATE KEY" in text:
        yield from _private_keys(text)


def _is_given(value: str) -> bool:
    return not is_reference(value.strip("\"'")) and value.rstrip(",]") != "[redacted"


def _as_command_line(text: str) -> str:
    """Put spaces for the quotes and commas of a list such as `["redis-cli", "-a", "x"]`. Nothing moves."""
    return re.sub(_LISTED_WORD, lambda word: f" {word[2]}".ljust(len(word[0])), text)


def values_by_pattern(text: str) -> Iterator[str]:
    """The secrets that a text gives away, so that they can be hidden where they stand by themselves too."""
    for start, end in spans_by_pattern(text):
        for line in text[start:end].splitlines():
            value = line.strip().rstrip(";,.)").strip("\\\"'`")
            # A plain word after "password:" is often prose, and hiding it everywhere would hide too much.
            is_word = value.isalpha() and value[1:].islower() and len(value) < 12
            if is_recognisable(value) and not is_word and "[redacted]" not in value:
                yield value


def _private_keys(text: str) -> Iterator[Span]:
    position = 0
    while begins := compiled(_KEY_BEGINS).search(text, position):
        start = begins.end()
        position = text.find("-----END", start, start + _LONGEST_KEY)
        if position >= 0:
            yield start, max(start, len(text[start:position].rstrip("+- \t")) + start)
        else:  # The key is cut off, or this is only its first line in a program.
            position = start + _LONGEST_KEY
            yield from (run.span() for run in compiled(r"\w[\w+/=]{15,}+").finditer(text, start, position))
