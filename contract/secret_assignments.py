"""Finding the value that follows a secret's name: `DB_PASS=x`, `password: x`, `API_KEY = "x"`, `--token x`."""

import re
from collections.abc import Iterator
from functools import cache

from takeback.contract.secret_names import is_ambiguous, is_password, is_reference, is_secret_name

Span = tuple[int, int]

compiled = cache(re.compile)
"""Patterns are compiled at their first use, because most commands never meet a secret."""

# Each repetition that could be tried from many starts is bounded or possessive, so that the time is linear.
_NAME = r"(?i)(?<![\w-])(?=[\w-]{0,80}?(?:pass|secret|token|key|cred|auth|pw|cookie|salt|psk|sig|_pat|hook))[\w-]++"
_SEPARATOR = r"""(?x)
    (?P<pair> \\?["']? [,\s]{1,80}+ [+-]? [ \t]{0,80}+ \\?["']? [vV]alue \\?["']? [ \t]? [:=] [ \t]? )
  | (?P<typed> :[ ] [\w\[\]|&. ]{1,40}? [ ]=[ ] (?=["']) )
  | (?: \\?["'] \]? | \*\* | ` )? (?:
        (?P<tight> =(?![=>\s]) )
      | (?P<spaced> [ \t]{0,80}+ (?: := | => | \?= | =(?!=) ) [ \t]{0,80}+ )
      | (?P<colon> [ \t]? :(?!:) (?:\*\*)? [ \t]{0,80}+ )
    )
  | (?P<argument> ["'] , [ ]? (?=["']) )
  | (?P<element> > (?=[^<\n]{1,4096}+</) )
  | (?P<words> [ \t]{1,80}+ (?: (?:is|was|to|is[ ]now) :? [ ] )? )
"""
_QUOTED = r"""(?x) [bru]? (?:
    \"\"\"[\s\S]{0,4096}?\"\"\" | '''[\s\S]{0,4096}?'''
  | \\"[^"\n]*+"? | "(?:\\.|[^"\\\n])*+"? | '(?:''|[^'\n])*+'? | `[^`\n]*+`
)"""
# `&` ends a value only where a query's next field or a shell's next command follows.
_WORD = r"""(?:[^\s"'&]|&(?![&\s]|[\w.-]{1,40}=|$)|["'](?=\w))++"""
_SCHEME = r"(?i)(?:bearer|basic|token|digest|negotiate|api-?key|bot) +"
_REST_OF_LINE = r"(?:(?![ \t]#)[^\r\n])++"
_REST_OF_HEADER = r"""[^\r\n"']++"""
_BLOCK_MARK = r"[|>][+-]?[ \t]*\r?\n"
_CODE = r"""(?x)
    [A-Za-z_][A-Za-z_.:]*+ (?: \d\d [a-z_.]++ )? [(\[<] (?= [^\n]{0,200}? [)\]>] [,;:)]* (?:\s|$|\.[a-z]) | \s | $ )
  | (?: self | this | cls | args | os | process | req | request | settings | config | options | var ) \. [A-Za-z_]
  | (?: await | new | not | lambda | yield | function ) [ ]
  | [(\[{] (?: \s | $ | [)\]}] )
"""
_PASSED_ON = r"([A-Za-z_]++\.)*+([A-Za-z_]++)[,)}]++:?"
_NO_VALUE = r"(?i)(?:true|false|none|null|nil|undefined|yes|no|str|string|bytes|int|bool|boolean|\[redacted\])[,;:)}]*"
_SENTENCE = r"(?i)(?:it|is|the|an?|not?|must|was|has|this|that|they|cannot|missing|invalid|permission|please) [a-z]"
_LONGEST_INDENT = 200


def assigned_values(text: str) -> Iterator[Span]:
    """Where the values of secret names stand."""
    covered = 0
    for name in compiled(_NAME).finditer(text):
        if name.start() < covered or len(name[0]) > 100 or not is_secret_name(name[0]):
            continue
        separator = compiled(_SEPARATOR).match(text, name.end())
        if separator and (span := _value_after(text, name, separator)):
            covered = span[1]
            yield span


def _value_after(text: str, name: re.Match[str], separator: re.Match[str]) -> Span | None:
    form = separator.lastgroup
    start = separator.end()
    if form == "element":
        return start, text.index("<", start)
    if form == "words" and name[0].startswith("-"):
        form = "flag"
    if form == "colon" and (block := compiled(_BLOCK_MARK).match(text, start)):
        return _indented_block(text, name.end() - len(name[0].lstrip("-")), block.end())
    if quoted := compiled(_QUOTED).match(text, start):
        return quoted.span() if _is_quoted_secret(name[0], form, quoted[0].strip("\\\"'`")) else None
    if form != "words" and (scheme := compiled(_SCHEME).match(text, start)):
        start = scheme.end()
    # A long word is judged by its start, so that many names within it do not each read all of it.
    word = compiled(_WORD).match(text, start, start + 64)
    if word is None or not _is_bare_secret(text, name[0], form, word):
        return None
    extent = _WORD
    if form == "colon" and name[0].lower().endswith("cookie"):
        extent = _REST_OF_HEADER
    elif form in ("colon", "spaced") and is_password(name[0]) and _starts_line(text, name.start()):
        extent = _REST_OF_LINE  # YAML and INI need no quotes around a password with spaces.
    return (compiled(extent).match(text, start) or word).span()


def _is_quoted_secret(name: str, form: str | None, value: str) -> bool:
    if not value.strip() or is_reference(value):
        return False
    if form == "argument":
        return not is_ambiguous(name) and (_looks_random(value) or (name.isupper() and not value.isupper()))
    if form == "words":
        return is_password(name) or (_looks_random(value) and not is_ambiguous(name))
    if name.lower() == "key":
        return _looks_like_a_key(value)
    return True


def _is_bare_secret(text: str, name: str, form: str | None, word: re.Match[str]) -> bool:
    value = word[0]
    if is_reference(value) or compiled(_NO_VALUE).fullmatch(value):
        return False
    if len(value) < 4 and not any(map(str.isalnum, value)):
        return False
    if (variable := compiled(_PASSED_ON).fullmatch(value)) and (variable[1] or variable[2] == name):
        return False  # As in `connect(password=password)`.
    if name.lstrip("-").lower() == "key":
        return _looks_like_a_key(value)
    if is_ambiguous(name) and (len(value) < 4 or value[0] in "/~"):
        return False
    if form in ("tight", "pair"):
        is_call = value[0].islower() and compiled(_CODE).match(text, word.start())
        return not is_call
    if form == "flag":
        return value[0] not in "-|<>;" and value not in ("or", "and", "is", "to", "flag", "option")
    if form == "words":
        return _looks_random(value) and not compiled(r".*\.[a-z]{1,4}\W*|[./~].*|.*[=(].+").fullmatch(value)
    if compiled(_CODE).match(text, word.start()) or compiled(_SENTENCE).match(text, word.start()):
        return False
    if form == "colon" and is_ambiguous(name):
        is_verdict = name == "PASS"
        return not is_verdict and (_looks_random(value) or _ends_line(text, word.end()))
    if form == "colon" and name.lower() in ("secret", "token"):
        return not (value.isalpha() and value[1:].islower()) or len(value) > 12 or _ends_line(text, word.end())
    return True


def _looks_random(value: str) -> bool:
    return len(value) >= 6 and any(map(str.isdigit, value)) and any(map(str.isalpha, value)) and " " not in value


def _looks_like_a_key(value: str) -> bool:
    """Most things that are just called `key` are those of a map or of an object in a bucket."""
    return len(value) >= 16 and _looks_random(value) and not compiled(r"[/.(]").search(value)


def _line_before(text: str, position: int) -> str:
    return text[max(0, position - _LONGEST_INDENT) : position].rpartition("\n")[2]


def _starts_line(text: str, position: int) -> bool:
    """Whether a name starts its line in a file. A label is one line, whose later words are not the value."""
    return not _line_before(text, position).strip(" \t+-") and text.find("\n", position, position + 4096) >= 0


def _ends_line(text: str, position: int) -> bool:
    return text[position : position + 1] in ("", "\r", "\n", '"', "'")


def _indented_block(text: str, name_start: int, start: int) -> Span | None:
    """The lines of a YAML block, which are indented further than its name."""
    depth = len(_line_before(text, name_start))
    block = compiled(rf"(?:[ +-][ \t]{{{depth},}}+[^\n]*+\n?|\r?\n)++").match(text, start)
    return block.span() if block else None
