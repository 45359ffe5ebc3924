"""Telling whether `curl` or `gh api` sends a request that is not a read.

What is found has only the method and the addresses: a body or a header may hold what no pattern knows as a secret.
"""

import re
from collections.abc import Iterator

READS = ("GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "PROPFIND", "REPORT", "SEARCH")

_CURL_VALUED = re.compile(
    r"-[AbcCdDeEFHKmoPQrtTuUwxXyYz]|--(data.*|form(-string)?|json|request(-target)?|upload-file|url(-query)?|header"
    r"|user(-agent)?|output(-dir)?|cookie(-jar)?|referer|write-out|dump-header|config|range|resolve|connect-to|variable"
    r"|(pre|no)?proxy(-user|-header)?|.*(-time|-timeout|-socket|-bearer)|retry(-delay)?|(ca)?cert|key|pass|aws-sigv4)"
)
_GH_VALUED = re.compile(r"-[XfFHpqt]|--(method|field|raw-field|header|input|preview|jq|template|hostname|cache)")
_ADDRESS = re.compile(r"\w+://|\$|(localhost|[\w-]+(\.[\w-]+)+|[\w-]+(?=:\d)|\[[\w:]+])(:\d+)?(/|$)")


def changing_request(program: str, arguments: list[str]) -> list[str] | None:
    """Return a short form of the command, `PROGRAM -X METHOD ADDRESS...`, if it sends such a request."""
    if program == "curl":
        return _of_curl(arguments)
    return _of_gh_api(arguments[1:]) if program == "gh" and arguments[:1] == ["api"] else None


def _of_curl(arguments: list[str]) -> list[str] | None:
    requests: list[list[tuple[str, str]]] = [[]]
    for option, value in _options(arguments, _CURL_VALUED):
        if option in ("-:", "--next"):
            requests.append([])
        requests[-1].append((option, value))
    for given in requests:
        options = {option for option, _ in given}
        has_data = any(option == "-d" or option.startswith(("--data", "--json")) for option in options)
        if options & {"-T", "--upload-file"}:
            implied = "PUT"
        elif options & {"-F", "--form", "--form-string"} or (has_data and not options & {"-G", "--get"}):
            implied = "POST"
        else:
            implied = "GET"
        if (method := _last(given, "-X", "--request").upper() or implied) not in READS:
            addresses = (value for option, value in given if option in ("", "--url") and _ADDRESS.match(value))
            return ["curl", "-X", method, *(address.partition("?")[0] for address in addresses)]
    return None


def _of_gh_api(arguments: list[str]) -> list[str] | None:
    given = list(_options(arguments, _GH_VALUED))
    fields = [value for option, value in given if option in ("-f", "-F", "--field", "--raw-field")]
    has_input = bool(_last(given, "--input"))
    method = _last(given, "-X", "--method").upper() or ("POST" if fields or has_input else "GET")
    endpoint = _last(given, "").partition("?")[0]
    # GraphQL posts its queries too. One from a file or a variable is not read, and is taken to change something.
    is_query = endpoint == "graphql" and any(re.match(r"query=\s*(query\b|\{|fragment\b)", each) for each in fields)
    if method in READS or (is_query and not any(re.search(r"\bmutation\b", each) for each in fields)):
        return None
    return ["gh", "api", "-X", method, endpoint]


def _options(arguments: list[str], valued: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """Yield each option with its value, also from a cluster such as `-sXPOST`. Any other word has no option."""
    rest = iter(arguments)
    for word in rest:
        if word.startswith("--"):
            option, is_joined, value = word.partition("=")
            yield option, next(rest, "") if valued.fullmatch(option) and not is_joined else value
        elif word.startswith("-"):
            for end, letter in enumerate(word[1:], 2):
                if valued.fullmatch(f"-{letter}"):
                    yield f"-{letter}", word[end:].removeprefix("=") or next(rest, "")
                    break
                yield f"-{letter}", ""
        else:
            yield "", word


def _last(given: list[tuple[str, str]], *options: str) -> str:
    return next((value for option, value in reversed(given) if option in options), "")
