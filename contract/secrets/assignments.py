"""Finding the value that follows a secret's name: `DB_PASS=x`, `password: x`, `API_KEY = "x"`, `--token x`."""

import re
from collections.abc import Iterator

from takeback.contract.secrets.names import is_ambiguous, is_password, is_reference, is_secret_name, names_secrets
from takeback.contract.secrets.nested_values import (
    LITERAL,
    NO_VALUE,
    Span,
    block_values,
    compiled,
    indented_block,
    line_before,
    statement_values,
)

# Each repetition that could be tried from many starts is bounded or possessive, so that the time is linear.
_NAME = r"(?i)(?<![\w-])(?=[\w-]{0,80}?(?:pass|secret|token|key|cred|auth|pw|cookie|salt|psk|sig|_pat|hook))[\w-]++"
_SEPARATOR = r"""(?x)
    (?P<pair> \\?["']? [,\s]{1,80}+ [+-]? [ \t]{0,80}+ \\?["']? [vV]alue \\?["']? [ \t]? [:=] [ \t]? )
  | (?P<typed> :[ ] [\w\[\]|&. ]{1,40}? [ ]=[ ] (?=["'(\[{]|[\w.]{1,40}[(\[]) )
  | (?P<below> (?: ["'] [ ]? : | [ ]{0,80}+ = (?:[ ]\\)? ) [ \t]{0,80}+ \r?\n \s{0,200}+ (?=["'\[{]) )
  | (?P<fallback> ["']? [)\]]? [ ] (?: or | \|\| | \?\? ) [ ] (?=["'`])
               | ["'] ,\s{0,80}+ (?:default|fallback) [ ]?[=:][ ]? )
  | (?P<call> (?=\() | " [ ] (?=\{) )
  | (?: \\?["'] \]? | \*\* | ` )? (?:
        (?P<tight> =(?![=>\s]) )
      | (?P<spaced> [ \t]{0,80}+ (?: := | => | \?= | =(?!=) ) [ \t]{0,80}+ )
      | (?P<colon> [ \t]? :(?!:) (?:\*\*)? [ \t]{0,80}+ )
    )
  | (?P<argument> ["'] , \s{0,80}+ (?=["']) )
  | (?P<element> > (?=[^<\n]{1,4096}+</) )
  | (?P<words> 
        [ ] (?:for|of|on) (?:[ ][\w.@'-]{1,40}+){1,3}? (?: [ ](?:is|was):? | : | [ ]= ) [ ]
      | [ \t]{1,80}+ (?: (?:is[ ]now|is|was|to) :? [ ] )?
    )
"""
# `&` ends a value only where a query's next field or a shell's next command follows.
_WORD = r"""(?:[^\s"'&]|&(?![&\s]|[\w.-]{1,40}=|$)|["'](?=\w))++"""
_WORD_WITH_FIELDS = r"""(?:[^\s"'&]|&(?![&\s]|$)|["'](?=\w))++"""
_FIRST_WORD_OF_A_KEY = r"(?i)\b(?:api|access|secret|private|license|encryption|signing|master|account) \Z"
_BEFORE_A_SETTING = r"""(?ix)
    [ \t+-]*+
    (?: [\w/-]*+ \. [\w./-]++ : )? (?: \d++ [:\t] )?  # As grep and `cat -n` put it.
    [ \t#;+-]*+
    (?: export[ ] | (?:\w++\.)++ | (?:(?:secret|access|api|client|private|app)[ ]){1,2} )?
"""
_TAG = r"!!\w{1,20}+ ++"
_SCHEME = r"(?i)(?:bearer|basic|token|digest|negotiate|api-?key|bot) +"
_REST_OF_LINE = r"(?:(?![ \t]#)[^\r\n])++"
_REST_OF_COMMAND = r"(?:(?![ \t]#|; | &&| \|)[^\r\n])++"
_REST_OF_HEADER = r"""[^\r\n"']++"""
_BLOCK_MARK = r"([|>][+-]?)?[ \t]*+(?:#[^\r\n]{0,200}+)?\r?\n"
_VERDICT = r"(?i)(?:expired|invalid|missing|revoked|required|malformed|empty)\.?"
_SETS_A_SECRET = (
    r"(?i)(?!get|read|load|fetch|input|ask|prompt)(?:(?:set|with).+|.*(?:pass\w*|auth|secret|credentials?))"
)
_CODE = r"""(?x)
    [A-Za-z_][A-Za-z_.:]*+ (?: \d\d [a-z_.]++ )? [(\[<] (?= [^\n]{0,200}? [)\]>] [,;:)]* (?:\s|$|\.[a-z]) | \s | $ )
  | (?: self | this | cls | args | os | process | req | request | settings | config | options | var ) \. [A-Za-z_]
  | (?: await | new | not | lambda | yield | function ) [ ]
  | [(\[{] (?: \s | $ | [)\]}] )
"""
_PASSED_ON = r"([A-Za-z_]++\.)*+([A-Za-z_]++)[,)}]++:?"
_SENTENCE = r"(?i)(?:it|is|the|an?|not?|must|was|has|this|that|they|cannot|missing|invalid|permission|please) [a-z]"
_ASSIGNING = ("typed", "below", "fallback", "tight", "spaced", "colon")


def assigned_values(text: str) -> Iterator[Span]:
    """Where the values of secret names stand. The spans may overlap."""
    return _Search(text).spans()


class _Search:
    """One search of a text.

    It remembers how far each kind of reading has come, so that names within a value do not read it again.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._covered = self._block_end = 0
        self._statement_ends = {True: 0, False: 0}

    def spans(self) -> Iterator[Span]:
        text = self._text
        for found in compiled(_NAME).finditer(text):
            name = found[0]
            start = found.start()
            if start < self._covered or len(name) > 100:
                continue
            if name.lower() in ("key", "keys") and compiled(_FIRST_WORD_OF_A_KEY).search(
                text, max(0, start - 12), start
            ):
                name = f"api_{name}"
            is_secret = is_secret_name(name) or names_secrets(name)
            if is_secret and (separator := compiled(_SEPARATOR).match(text, found.end())):
                yield from self._values(name, start, separator.lastgroup, separator.end())

    def _values(self, name: str, name_start: int, form: str | None, start: int) -> list[Span]:
        text = self._text
        if form == "element":
            return self._cover((start, text.index("<", start)))
        if form == "call":
            return self._statement(
                start, form, takes_any=bool(compiled(_SETS_A_SECRET).fullmatch(name)) or text[start] == "{"
            )
        if form == "words" and name.startswith("-"):
            form = "flag"
        if form == "colon" and (tag := compiled(_TAG).match(text, start)):
            start = tag.end()
        if form == "colon" and (mark := compiled(_BLOCK_MARK).match(text, start)):
            return self._block(name, name_start + len(name) - len(name.lstrip("-")), mark)
        takes_any = name.lower() != "key"
        if quoted := compiled(LITERAL).match(text, start):
            is_secret = _is_quoted_secret(name, form, quoted[0].strip("\\\"'`"))
            joined = self._statement(start, form, takes_any) if form == "spaced" else []
            return joined + (self._cover(quoted.span()) if is_secret else [])
        opens = text.startswith(("(", "[", "{"), start) and not text.startswith(("[redacted]", "{{"), start)
        within = []
        if form in _ASSIGNING and (opens or form != "colon" or compiled(_CODE).match(text, start)):
            within = self._statement(start, form, takes_any)
            # A password may begin with a bracket too.
            end = min(self._statement_ends[takes_any], len(text))
            is_bracket = opens and text[end - 1 : end + 1].strip(" \r\n,;").endswith((")", "]", "}"))
            if is_bracket and (within or "[redacted]" in text[start : min(end, start + 200)]):
                return within
        return within + self._cover(*_unquoted(text, name, name_start, form, start))

    def _cover(self, *spans: Span) -> list[Span]:
        self._covered = max([self._covered, *(end for _, end in spans)])
        return list(spans)

    def _statement(self, start: int, form: str, takes_any: bool) -> list[Span]:
        """Find the strings of a statement. Without `takes_any`, only those that look like a key."""
        text = self._text
        if start < self._statement_ends[takes_any]:
            return []
        is_data = form == "colon" and text.startswith(("[", "{"), start)
        spans, self._statement_ends[takes_any] = statement_values(text, start, form in ("tight", "call"), is_data)
        return [span for span in spans if takes_any or _looks_like_a_key(text[slice(*span)])]

    def _block(self, name: str, name_start: int, mark: re.Match[str]) -> list[Span]:
        text = self._text
        if mark[1]:
            return self._cover(indented_block(text, name_start, mark.end()))
        before = line_before(text, name_start)
        # The name must start its line, because `if not token:` opens a block too.
        if name_start < self._block_end or not compiled(_BEFORE_A_SETTING).fullmatch(before.rstrip("\"'")):
            return []
        start = name_start - len(before.lstrip("+- \t"))
        if is_ambiguous(name) and compiled(r"[ \t+-]{0,200}+[\w.-]{1,100}+:\s").match(text, mark.end()):
            return []  # A section that is called `auth` has settings of every kind.
        block = indented_block(text, start, mark.end())
        self._block_end = block[1]
        return list(block_values(text, block))


def _unquoted(text: str, name: str, name_start: int, form: str | None, start: int) -> list[Span]:
    """The value's first word, which may be all of it, and the most that it can be."""
    if form != "words" and (scheme := compiled(_SCHEME).match(text, start)):
        start = scheme.end()
    before = line_before(text, name_start)
    starts_line = bool(compiled(_BEFORE_A_SETTING).fullmatch(before))
    # A long word is judged by its start, so that many names within it do not each read all of it.
    word = compiled(_WORD).match(text, start, start + 64)
    if word is None or not _is_bare_secret(text, name, form, word, starts_line):
        return []
    extent = _WORD if before.endswith(("?", "&")) else _WORD_WITH_FIELDS
    if form == "colon" and name.lower().endswith("cookie"):
        extent = _REST_OF_HEADER
    elif form in ("colon", "spaced") and starts_line and not is_ambiguous(name):
        extent = _REST_OF_LINE  # YAML and INI need no quotes around a value with spaces.
    elif form == "tight" and before.endswith(("'", '"')) and not compiled(r"\w.\Z").search(before[-2:]):
        extent = rf"(?:(?!; | &&| \|)[^\r\n{before[-1]}])++"  # One argument, in quotes.
    elif form == "tight" and starts_line and not name.startswith("-"):
        # A label is one line, in which a command may follow a variable.
        is_file = text.find("\n", start, start + 4096) >= 0 or name_start > len(before)
        extent = _REST_OF_LINE if before.endswith(".") else _REST_OF_COMMAND if is_file else extent
    return [(compiled(each).match(text, start) or word).span() for each in (_WORD, extent)]


def _is_quoted_secret(name: str, form: str | None, value: str) -> bool:
    if not value.strip() or is_reference(value):
        return False
    if form == "argument" and name.startswith("--"):
        return not is_ambiguous(name) and not value.startswith("-") and (is_password(name) or _looks_random(value))
    if form == "argument":
        return not is_ambiguous(name) and (_looks_random(value) or (name.isupper() and not value.isupper()))
    if form == "words":
        return is_password(name) or (_looks_random(value) and not is_ambiguous(name))
    if name.lower() == "key":
        return _looks_like_a_key(value)
    return True


def _is_bare_secret(text: str, name: str, form: str | None, word: re.Match[str], starts_line: bool) -> bool:
    value = word[0]
    if is_reference(value) or compiled(NO_VALUE).fullmatch(value):
        return False
    if form == "colon" and compiled(_VERDICT).fullmatch(value) and not starts_line:
        return False
    if not is_secret_name(name) and not (is_password(name[:-1]) or _looks_random(value)):
        return False  # As in `tokens: 4096`.
    if len(value) < 4 and not any(map(str.isalnum, value)):
        return False
    if (variable := compiled(_PASSED_ON).fullmatch(value)) and (variable[1] or variable[2] == name):
        return False  # As in `connect(password=password)`.
    if name.lstrip("-").lower() == "key":
        return _looks_like_a_key(value)
    if is_ambiguous(name) and (len(value) < 4 or value[0] in "/~"):
        return False
    if form in ("tight", "pair", "fallback"):
        is_call = value[0].islower() and compiled(_CODE).match(text, word.start())
        return not is_call
    if form == "flag":
        return value[0] not in "-|<>;" and value not in ("or", "and", "is", "to", "flag", "option")
    if form == "words":
        return _looks_random(value) and not compiled(r".*\.[a-z]{1,4}\W*|[./~].*|.*[=(].+").fullmatch(value)
    if compiled(_CODE).match(text, word.start()) or (form == "colon" and compiled(_SENTENCE).match(text, word.start())):
        return False
    if form == "colon" and is_ambiguous(name):
        is_verdict = name == "PASS"
        return not is_verdict and (_looks_random(value) or _ends_line(text, word.end()))
    if form == "colon" and name.lower() in ("secret", "token") and not starts_line:
        return not (value.isalpha() and value[1:].islower()) or len(value) > 12 or _ends_line(text, word.end())
    return True


def _looks_random(value: str) -> bool:
    return len(value) >= 6 and any(map(str.isdigit, value)) and any(map(str.isalpha, value)) and " " not in value


def _looks_like_a_key(value: str) -> bool:
    """Whether a value looks like a secret key.

    Most things that are just called `key` are those of a map or of an object in a bucket.
    """
    return len(value) >= 16 and _looks_random(value) and not compiled(r"[/.(]").search(value)


def _ends_line(text: str, position: int) -> bool:
    return text[position : position + 1] in ("", "\r", "\n", '"', "'")
