"""Records a home with open runs, for every later release to open: `python tests/releases/record.py [CHECKOUT]`.

The runs are made by the code of CHECKOUT, which is this one by default. A release that is already here stays as it
is, because users have such homes too. `stories.py` has what the runs do.
"""

import asyncio
import getpass
import io
import json
import os
import re
import shutil
import socket
import sqlite3
import sys
import tarfile
import tomllib
from contextlib import closing
from pathlib import Path

from temporalio.api.history.v1 import History
from temporalio.client import Client

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import stories

from support.checks.stored_models import stored_models
from support.harness import project as projects
from support.harness.releases import FOLDER, place_of, recorded_worker
from takeback.store.blobs.compression import decompress
from takeback.worker.embedded import download

TESTS = FOLDER.resolve().parent
HOST = "somewhere"
LARGEST = 1_500_000
_KEPT = ("manifest.json", "histories", "work", "home/store", "home/services/temporal.db")


def install(checkout, tools):
    """Whatever a run can learn the path of gets a neutral one. Returns the whole environment."""
    shutil.copytree(checkout / "src", tools / "code", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    shutil.copytree(TESTS / "support/kinds", tools / "code", dirs_exist_ok=True)
    shutil.copy(TESTS / "support/workflows/recorded_homes.py", tools / "yard.py")
    (tools / "code/sitecustomize.py").write_text(f"import socket\nsocket.gethostname = lambda: {HOST!r}\n")
    (tools / "venv").symlink_to(sys.prefix)
    (tools / "temporal").symlink_to(download.obtain(print))
    (tools / "takeback").write_text(f'#!/bin/sh\nexec {tools}/venv/bin/python -P -m takeback.control.cli "$@"\n')
    (tools / "takeback").chmod(0o755)
    projects.TAKEBACK = str(tools / "takeback")
    return {
        "HOME": str(tools),
        "LOGNAME": "ada",
        "LANG": "C.UTF-8",
        "PATH": f"{tools}:{tools}/venv/bin:/usr/bin:/bin",
        "PYTHONPATH": str(tools / "code"),
        "TAKEBACK_HOME": str(tools.parent / "home"),
        "TAKEBACK_TEMPORAL_CLI": str(tools / "temporal"),
        **{f"GIT_{role}_NAME": "Ada" for role in ("AUTHOR", "COMMITTER")},
        **{f"GIT_{role}_EMAIL": "ada@example.com" for role in ("AUTHOR", "COMMITTER")},
    }


async def record(root, env, release):
    anywhere = projects.Project(root / "tools/anywhere", env, warm=False)
    try:
        address = anywhere.json("up")["address"]
        client, runs = await Client.connect(address, identity="ada"), {}
        with recorded_worker(anywhere, root / "tools/venv/bin/python", root / "tools/yard.py", address):
            for tell in stories.ALL:
                print(tell.__name__, flush=True)
                story = stories.Story(root / "work" / tell.__name__, env, client, release)
                await tell(story)
                runs[tell.__name__] = {"runId": story.run_id, "steps": story.steps}
        await save_histories(client, root / "histories")
    finally:
        anywhere.takeback("down")
    (root / "manifest.json").write_text(json.dumps({"release": release, "runs": runs}, indent=1))
    tidy(root / "home/services/temporal.db")
    shutil.rmtree(root / "home/store/cache", ignore_errors=True)


def tidy(database):
    """One file, without the remains of deleted rows, or the host's name in the server's own workflows and queues."""
    host = socket.gethostname().encode()
    named = re.compile(rb"(?<=\d@)%s|%s(?=:[0-9a-f]{8}-)" % (re.escape(host), re.escape(host)))

    def without_host(value):
        return named.sub(b"x" * len(host), value)  # Of the same length, so that a protobuf stays valid.

    with closing(sqlite3.connect(database, timeout=60, isolation_level=None)) as db:
        db.create_function("without_host", 1, without_host)
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE '%fts%'"
        columns = f"SELECT t.name, c.name FROM ({tables}) t, pragma_table_info(t.name) c"
        for table, name in db.execute(columns).fetchall():
            db.execute(f'UPDATE "{table}" SET "{name}" = without_host("{name}") WHERE typeof("{name}") = \'blob\'')
        db.execute("VACUUM INTO ?", [str(database.with_name("whole.db"))])
    database.with_name("whole.db").replace(database)


async def save_histories(client, folder):
    """Beside the database too, which drops a closed one after a month."""
    folder.mkdir()
    async for each in client.list_workflows():
        history = await client.get_workflow_handle(each.id, run_id=each.run_id).fetch_history()
        name = f"{each.workflow_type} {each.id.replace('/', '+')} {each.run_id[-8:]}"
        (folder / name).write_bytes(History(events=history.events).SerializeToString())


def contents_of(path):
    data = path.read_bytes()
    yield data
    while path.suffix == ".pack" and data:  # A digest, a length and a zstd frame, over and over.
        end = 36 + int.from_bytes(data[32:36], "little")
        yield decompress(data[36:end])
        data = data[end:]


def refuse_leaks(files, checkout):
    places = {str(path) for path in (checkout, TESTS.parent, Path.home(), sys.prefix, sys.base_prefix)}
    names = [rf"\d@{re.escape(socket.gethostname())}", *(rf'"{re.escape(n)}"' for n in own_names())]
    telltale = re.compile("|".join([*(re.escape(place + "/") for place in places), *names]).encode())
    for path in files:
        for data in contents_of(path):
            if found := telltale.search(data):
                sys.exit(f"{path} tells of this machine: {data[max(0, found.start() - 60) : found.end() + 60]!r}")


def own_names():
    return {socket.gethostname(), getpass.getuser()}


def pack(root, paths):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:xz") as archive:
        for path in paths:
            archive.add(path, path.relative_to(root), recursive=False, filter=anonymous)
    return packed.getvalue()


def main():
    checkout = Path(sys.argv[1]).resolve() if sys.argv[1:] else TESTS.parent
    release = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["version"]
    target = FOLDER / f"{release}.tar.xz"
    if target.exists():
        sys.exit(f"{target} is recorded already. Delete it only if that release has not gone out.")
    os.umask(0o022)
    with place_of(release) as root:
        asyncio.run(record(root, install(checkout, root / "tools"), release))
        paths = [path for top in _KEPT for path in (root / top, *sorted((root / top).rglob("*")))]
        paths = [path for path in paths if not path.is_socket()]
        refuse_leaks([path for path in paths if path.is_file()], checkout)
        packed = pack(root, paths)
    if len(packed) > LARGEST:
        sys.exit(f"It has come to {len(packed):,} bytes, which is too much to keep for every release.")
    target.write_bytes(packed)
    if checkout == TESTS.parent:  # The models that are loaded here are those of this checkout.
        lines = sorted({f"{name}: {' '.join(sorted(fields))}\n" for name, fields in stored_models() if fields})
        (FOLDER / f"{release}-fields.txt").write_text("".join(lines))
    print(f"{target}: {len(packed):,} bytes")


if __name__ == "__main__":
    main()
