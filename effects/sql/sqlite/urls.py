"""Parsing SQLite URLs.

They are `sqlite:///relative.db` and `sqlite:////absolute.db`, as in SQLAlchemy; `sqlite:dev.db`; and `file:./dev.db`.
"""

import os
from urllib.parse import quote, unquote

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean


def name_of(url: str) -> str:
    scheme, _, rest = url.partition(":")
    path, _, query = rest.partition("?")
    if path.startswith("//"):
        host, slash, path = path[2:].partition("/")
        if scheme.lower() == "file" and host in ("", "localhost"):
            path = slash + path
        elif host:
            reason = f"{url} names a host. A SQLite URL is sqlite:///relative.db or sqlite:////absolute.db."
            raise TakebackError("bad_url", clean(reason))
    if "uri=true" in query.lower():
        path = path.removeprefix("file:")
    path = unquote(path, errors="surrogateescape")
    if path in ("", ":memory:") or "mode=memory" in query or "\0" in path:
        raise TakebackError("bad_url", clean(f"{url} names no file. A database in memory cannot be tracked."))
    return os.path.realpath(path)


def absolute(url: str) -> str:
    return f"sqlite:///{quote(os.fsencode(name_of(url)))}"
