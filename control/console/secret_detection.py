"""Finding services' tokens by the rules of detect-secrets, and the lines of a key that stands without its heading.

Only the library's patterns are used. Its scanner is not, because that can check a find over the network.
"""

import re
from collections.abc import Iterator
from functools import cache

from takeback.contract.secrets.nested_values import Span

# These look for a name beside a value, or for a key's heading, as takeback's own patterns do at less cost.
# Azure's takes any 64 bytes in base64 for a key, and so every checksum in a lock file.
# Artifactory's can take seconds on one page of output.
_LEFT_OUT = ("Cloudant", "Ibm", "Softlayer", "BasicAuth", "PrivateKey", "Azure", "Artifactory", "IPPublic")
_SHORTEST_TOKEN = 13
_WINDOW = 1024
"""A pattern gets two of these at a time, since some would take quadratic time on a long line."""
_KEY_LINES = re.compile(
    r"""(?m)^[ \t\"']{0,200}+((?=.{0,80}[a-z])(?=.{0,80}[A-Z])[A-Za-z0-9+/]{60,80}+={0,2})(?:\\n)?[ "',+\r]{0,9}$"""
)
_LAST_KEY_LINE = re.compile(r"\r?\n[ \t]*+([A-Za-z0-9+/]++={0,2})\r?$", re.MULTILINE)


def token_spans(text: str) -> Iterator[Span]:
    if len(text) < _SHORTEST_TOKEN:
        return
    for start in range(0, max(1, len(text) - _WINDOW), _WINDOW):
        for pattern in _patterns():
            yield from (match.span() for match in pattern.finditer(text, start, start + 2 * _WINDOW))
    for line in _KEY_LINES.finditer(text):
        yield line.span(1)
        if following := _LAST_KEY_LINE.match(text, line.end()):
            yield following.span(1)


@cache
def _patterns() -> list[re.Pattern[str]]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins.base import RegexBasedDetector

    kinds = get_mapping_from_secret_type_to_class().values()
    detectors = (kind() for kind in kinds if issubclass(kind, RegexBasedDetector))
    used = (detector for detector in detectors if not type(detector).__name__.startswith(_LEFT_OUT))
    return [pattern for detector in used for pattern in detector.denylist]
