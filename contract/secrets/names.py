"""Which names stand for a secret, and which values of variables and settings are secrets."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

NAME_HINTS = ("pass", "secret", "token", "key", "cred", "auth", "pw", "cookie", "salt", "psk", "sig", "_pat", "webhook")
"""Every secret name holds one of these, in lower case."""

WHOLE_LINE = "\0"
"""Marks a known secret that is a line of a secret file, such as `PORT=8080`. It is hidden only as a whole line."""

_PASSWORDS = ("password", "passwd", "passphrase", "passcode")
_ENDINGS = (
    *_PASSWORDS,
    *("secret", "token", "credential", "credentials", "authorization", "cookie", "webhook"),
    *("apikey", "secretkey", "accesskey", "privatekey", "sshpass", "dbpass", "requirepass", "storepass", "keypass"),
)
_AMBIGUOUS = frozenset({"pass", "pwd", "pw", "auth", "key", "creds", "salt", "psk", "sig", "signature", "pat"})
"""By itself, each is an ordinary word too."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_QUALIFIERS = _words("prod production dev staging test live old new base b value hash digest data hex plain v")
_BEFORE_AN_ORDINARY_WORD = _words(
    "primary foreign sort sorting cache public pub partition idempotency unique row object lookup group index map "
    "hash range routing hot short meta first second last next prev single multi one two by no is has use with "
    "skip enable disable require render forward backward compiler function method type page eos bos pad "
    "proxy parent run may max min"
)
_NAMES_OF_PLAIN_VALUES = _words(
    "file files path dir directory folder home root name names id type kind length len size count limit max min ttl "
    "expiry expires timeout seconds interval field prefix sock socket host hostname port env environment "
    "user username region zone level mode model models version enabled required format algorithm provider method "
    "tz timezone lang locale db database driver bucket branch stdin command helper"
)
_PROPERTIES = _words(
    "url uri endpoint age lifetime domain secure httponly samesite hashers validators rounds backend class"
)
_NAMES_OF_CHOICES = _words(
    "connection store module hosts domain domains origins backend backends engine class adapter channel disk mailer "
    "queue scheme hashers validators"
)
"""What follows one is plain if it is made of words. `DB_CONNECTION` may also hold a whole login."""
_SEVERAL = r"\w+_KEYS|(?i:.*(?:passwords|secrets|tokens|(?:api|access|secret|private|signing|license)[_-]?keys))"
_PLAIN_VALUES = _words(
    "true false none null nil undefined yes no on off enabled disabled required optional default localhost "
    "development production staging testing postgres postgresql password secret example changeme"
)
_REFERENCE = r"\$[A-Z_][A-Z\d_]*|\$\{.*|\$\(.*|\{\{.*|<[\w -]+>|%\w+%|\{\w*\}|\*+"
_SUSPECT_VARIABLE = r"(?i)secret|token|passw|passphrase|(?:api|access|private)[-_]?key|_keys?$|credential"
_URL_PASSWORD = r"://[^\s/:@]*:([^\s/]+)@"
_TOKEN_IN_A_URL = r"[/=](?=[\w:-]{0,200}\d)([\w:-]{16,})"
_SHORTEST = 6
_SHORTEST_MIXED = 4
_SHORTEST_UNNAMED = 8


def _words_in(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a variable, field, flag or column with this name holds a secret, as `DB_PASS` and `apiKey` do."""
    lowered = name.lower()
    if not any(hint in lowered for hint in NAME_HINTS) or name in ("PWD", "OLDPWD"):
        return False
    words = _words_in(name)
    while len(words) > 1 and words[-1] in _QUALIFIERS:
        words.pop()
    *before, last = words or [""]
    is_ordinary = bool(before) and before[-1] in _BEFORE_AN_ORDINARY_WORD
    if last.endswith(_ENDINGS):
        return not (is_ordinary and last == "token")
    if last in _AMBIGUOUS:
        return not is_ordinary
    # A variable may put the word first, as TOKEN_GITHUB does. In code, such a name is about a secret, and is none.
    is_about = last in _NAMES_OF_PLAIN_VALUES or last in _PROPERTIES
    return name.isupper() and not is_about and any(word.endswith(_ENDINGS) or word == "pass" for word in before)


def names_secrets(name: str) -> bool:
    """Whether it is the plural of a secret's name. Some of those count things, as `input_tokens` does."""
    return name[-1:] in "sS" and re.fullmatch(_SEVERAL, name) is not None and is_secret_name(name[:-1])


def is_ambiguous(name: str) -> bool:
    """Whether a secret name is an ordinary word too, such as `key` or `pass`."""
    return name.lstrip("-").lower() in _AMBIGUOUS


def is_secret_column(name: str) -> bool:
    """Whether a table's column holds secrets. One that is only called `key` names the table's rows."""
    return is_secret_name(name) and name.lower() != "key"


def is_password(name: str) -> bool:
    return name.lower().endswith(_PASSWORDS)


def is_reference(value: str) -> bool:
    """Whether it only stands for a value, as `$TOKEN` and `<your key>` do."""
    return value[:1] in "${<%*" and re.fullmatch(_REFERENCE, value) is not None


def is_recognisable(value: str) -> bool:
    """Whether a secret can be hidden wherever it stands, without hiding ordinary words and numbers with it."""
    shortest = _SHORTEST if value.isalpha() or value.isdigit() else _SHORTEST_MIXED
    return len(value) >= shortest and value.lower() not in _PLAIN_VALUES and not is_reference(value)


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    """The values of variables with secret names, and the passwords in any variable's URL. Longest first."""
    return longest_first(secret for name, value in environment.items() for secret in secrets_of(name, value))


def secrets_of(name: str, value: str, confidential: bool = False) -> Iterator[str]:
    """The secrets in one named value.

    A `confidential` one comes from a place that is made for secrets. It counts whatever its name, unless it is
    plainly none, as a port, a host's name or `production` is.
    """
    if "://" in value:
        yield from filter(is_recognisable, re.findall(_URL_PASSWORD, value))
        if confidential or re.search(r"(?i)hook|dsn", name):
            yield from re.findall(_TOKEN_IN_A_URL, value)
    # A long value is hidden on less evidence, since it is unlikely to stand in a text by chance.
    is_suspect = len(value) >= _SHORTEST_UNNAMED and not value.isdigit() and re.search(_SUSPECT_VARIABLE, name)
    if is_secret_name(name) or is_suspect:
        if is_recognisable(value):
            yield value
    elif confidential and not _is_plain(name, value):
        yield value


def _is_plain(name: str, value: str) -> bool:
    if len(value) < _SHORTEST_UNNAMED or not is_recognisable(value):
        return True
    words = _words_in(name)
    if words and words[-1] in _NAMES_OF_PLAIN_VALUES:
        return True
    if words and words[-1] in _NAMES_OF_CHOICES and re.fullmatch(r"(?:[A-Z]?[a-z]++|[ .,_*-])++", value):
        return True
    # A URL's secret parts have been taken by themselves. The others are an IP address and a path.
    return re.fullmatch(r"[\w+.-]+://.*|\d+(\.\d+){3}(:\d+)?|[.~]{0,2}/[a-z0-9_./-]*", value) is not None


def named_strings(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    """Each string in a JSON value, with the key that it stands under."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from named_strings(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from named_strings(item, name)
    elif isinstance(value, str):
        yield name, value


def spellings(secrets: Iterable[str]) -> list[str]:
    """Each secret as it is, as JSON, a URL and base64 spell it, and line by line. Longest first."""
    import json
    from base64 import b64encode
    from urllib.parse import quote, unquote

    found = set()
    for secret in secrets:
        if secret.startswith(WHOLE_LINE):
            found.add(secret)
            continue
        data = secret.encode(errors="replace")
        escaped = (json.dumps(secret)[1:-1], quote(data, safe=""), unquote(secret))
        in_base64 = (b64encode(each).decode() for each in (data, data + b"\n"))
        lines = (line.strip() for line in secret.splitlines() if not line.startswith("-----"))
        found |= {secret, *filter(is_recognisable, (*escaped, *in_base64, *lines))}
    return longest_first(found)


def longest_first(secrets: Iterable[str]) -> list[str]:
    return sorted(set(secrets), key=lambda secret: (-len(secret), secret))
