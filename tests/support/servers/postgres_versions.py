"""The versions of PostgreSQL that the tests run on. `POSTGRES_VERSION=16` picks one."""

import os

from support.system import conda

OLDEST, NEWEST = 14, 18
TESTED = [int(chosen)] if (chosen := os.environ.get("POSTGRES_VERSION")) else [NEWEST, OLDEST]
VERSION = TESTED[0]


def programs(version=VERSION):
    """The folder that holds `initdb`."""
    return conda.download("postgresql", conda.public_cache(), version)


def put_on_path():
    """At its end, so that takeback finds each server's `pg_dump`, and no test's home fetches its own."""
    folders = [str(conda.folder("postgresql", conda.public_cache(), each)) for each in TESTED]
    os.environ["PATH"] = os.pathsep.join([os.environ["PATH"], *folders])
