"""Which calls the tracer records, and under which paths."""

import os
import socket
import subprocess

import pytest

from support.harness.project import until
from support.in_process.traced_command import TracedCommand, python, stored_run
from takeback.store.runs import traced_processes
from takeback.store.runs.trace_record import FILE_NAME, TracedConnect, TraceRecord, TraceWriter
from takeback.supervision.tracer import kernel

CALLING = f"""
import ctypes, mmap, os, socket, struct, sys, threading
libc = ctypes.CDLL(None, use_errno=True)
def call(name, *arguments):
    given = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result = libc.syscall({kernel.CALLS}[name], *given)
    assert result >= 0 or ctypes.get_errno() in (38, 95), (name, ctypes.get_errno())
    return result
"""
"""A call may be newer than the kernel, and the file system may have no extended attributes."""
VALUE = "struct.pack('QII', 0, 0, 0)"
EVERY_FORM = [
    ("open", "b'a', 65, 0o644", "create a"),
    ("creat", "b'b', 0o644", "create b"),
    ("openat", "d, b'c', 65, 0o644", "create d/c"),
    ("openat", "d, b'c', os.O_TRUNC", "write d/c"),
    ("openat2", "d, b'e', struct.pack('QQQ', 65, 0o644, 0), 24", "create d/e"),
    ("openat2", "d, b'/../g', struct.pack('QQQ', 65, 0o644, 0x10), 24", "create d/g"),
    ("truncate", "b'link', 0", "write d/f"),
    ("ftruncate", "f, 0", "write d/f"),
    ("mkdir", "b'm/', 0o755", "create m"),
    ("mkdirat", "d, b'./m', 0o755", "create d/m"),
    ("rmdir", "b'm'", "delete m"),
    ("unlinkat", "d, b'm', 0x200", "delete d/m"),
    ("mknod", "b'p', 0o10644, 0", "create p"),
    ("mknodat", "d, b'p', 0o10644, 0", "create d/p"),
    ("symlink", "b'd', b's'", "create s"),
    ("symlinkat", "b'f', d, b's'", "create d/s"),
    ("unlink", "b's'", "delete s"),
    ("unlinkat", "d, b's', 0", "delete d/s"),
    ("link", "b'link', b'h'", "link h <- link"),
    ("linkat", "-100, b'link', d, b'h', 0x400", "link d/h <- d/f"),
    ("rename", "b'a', b'b'", "rename b <- a"),
    ("renameat", "d, b'c', -100, b'c'", "rename c <- d/c"),
    ("renameat2", "-100, b'c', d, b'e', 2", "exchange d/e <- c"),
    ("chmod", "b'link', 0o600", "metadata d/f"),
    ("fchmod", "d, 0o700", "metadata d"),
    ("fchmodat", "d, b'f', 0o600", "metadata d/f"),
    ("fchmodat2", "f, b'', 0o600, 0x1000", "metadata d/f"),
    ("chown", "b'link', -1, -1", "metadata d/f"),
    ("lchown", "b'link', -1, -1", "metadata link"),
    ("fchown", "f, -1, -1", "metadata d/f"),
    ("fchownat", "d, b'../link', -1, -1, 0x100", "metadata link"),
    ("utime", "b'link', 0", "metadata d/f"),
    ("utimes", "b'd/.', 0", "metadata d"),
    ("futimesat", "d, b'f', 0", "metadata d/f"),
    ("utimensat", "f, 0, 0, 0", "metadata d/f"),
    ("utimensat", "-100, b'link', 0, 0x100", "metadata link"),
    ("setxattr", "b'link', b'user.a', b'1', 1, 0", "metadata d/f"),
    ("lsetxattr", "b'd/f', b'user.b', b'1', 1, 0", "metadata d/f"),
    ("fsetxattr", "f, b'user.c', b'1', 1, 0", "metadata d/f"),
    ("setxattrat", f"d, b'f', 0, b'user.d', {VALUE}, 16", "metadata d/f"),
    ("removexattr", "b'link', b'user.a'", "metadata d/f"),
    ("lremovexattr", "b'd/f', b'user.b'", "metadata d/f"),
    ("fremovexattr", "f, b'user.c'", "metadata d/f"),
    ("removexattrat", "d, b'f', 0, b'user.d'", "metadata d/f"),
    ("bind", "unix.fileno(), b'\\1\\0d/socket', 10", "create d/socket"),
]


@pytest.fixture
def run(tmp_path):
    run = stored_run(tmp_path)
    subprocess.run("mkdir d; touch d/f; ln -s d/f link", shell=True, check=True, cwd=run.spec.workspace)
    return run


def test_every_form_of_a_changing_call_is_recorded(run):
    forms = [form for form in EVERY_FORM if form[0] in kernel.CALLS]
    start = "d, f, unix = os.open('d', 0), os.open('d/f', os.O_RDWR), socket.socket(socket.AF_UNIX)\n"
    calls = "".join(f"print(call({name!r}, {arguments}) >= 0)\n" for name, arguments, _ in forms)
    traced = TracedCommand(run, python(CALLING + start + calls)).wait()
    made = [change for (*_, change), works in zip(forms, traced.output.split(), strict=True) if works == "True"]
    assert traced.changes() == ["write d/f", *made]
    assert len(made) > len(forms) - 10
    assert traced.unseen() == []


def test_calls_that_change_nothing_are_not_recorded(run):
    script = """
        cat d/f; mkdir -p d; rm -f missing; echo > /dev/null; echo > /dev/zero; flock d/f true
        echo sh > /proc/self/comm
        rmdir d || ln -s x link || mv d d/under || touch missing/file || unlink d || mv -T d/f d || true
    """
    assert TracedCommand(run, script, stderr=subprocess.DEVNULL).wait().changes() == []


def test_paths_are_resolved_as_the_process_would(run):
    source = r"""
os.symlink(os.path.abspath("d"), "absolute"); os.symlink("d/new", "dangling"); os.makedirs("d/deep/er")
os.symlink("d/deep/er", "shortcut")
d, f = os.open("d", os.O_PATH), os.open("d/f", 0)
for path in ("absolute/1", "dangling", "shortcut/../2", f"/proc/self/fd/{d}/3", f"/dev/fd/{f}"):
    open(path, "w")
open("/proc/thread-self/cwd//4", "w")
open(b"\xff\n\"", "w"); os.mkdir("x" * 200); open("x" * 200 + "/" + "y" * 200, "w")
unnamed = os.open("d", os.O_TMPFILE | os.O_WRONLY); os.fchmod(unnamed, 0o600)
call("linkat", -100, b"/proc/self/fd/%d" % unnamed, -100, b"named", 0x400)
os.chdir("shortcut"); os.rename("../../deep", "../../moved")
thread = threading.Thread(target=lambda: open("6", "w")); thread.start(); thread.join()
"""
    assert TracedCommand(run, python(CALLING + source)).wait().changes()[5:] == [
        *("create d/1", "create d/new", "create d/deep/2", "create d/3", "write d/f", "create 4", 'create \udcff\n"'),
        *(f"create {'x' * 200}", f"create {'x' * 200}/{'y' * 200}", "link named"),
        *("rename d/moved <- d/deep", "create d/moved/er/6"),
    ]


def test_a_sandbox_with_its_own_mounts_and_root_is_seen_through(run):
    os.mkdir(f"{run.spec.workspace}/box")
    inside = python(
        "import os; os.chroot('box'); os.chdir('/'); os.symlink('/work', '/l'); open('/../l/2', 'w');"
        "open('/private', 'w'); os.chdir('work'); open('3', 'w'); os.fchmod(os.open('f', 0), 0o600)"
    )
    script = """
        mount -t tmpfs none box; mkdir box/work; mount --bind d box/work; echo > box/work/1; echo > same
        mount -t proc none /proc; echo > /proc/self/cwd/d/4; exec "$@"
    """
    traced = TracedCommand(run, ["unshare", "-Urmpf", "sh", "-ec", script, "sh", *inside]).wait()
    changes = [change for change in traced.changes() if ".." not in change]
    assert changes == ["create d/1", "create same", "create d/4", "create d/2", "create d/3", "metadata d/f"]
    assert traced.unseen() == []


def test_a_long_burst_of_calls_loses_none_and_keeps_no_failed_one(run):
    source = """
for number in range(300):
    fd = os.open(f"d/{number}", 65); os.fchmod(fd, 0o600); os.close(fd)
    assert libc.rmdir(b"d") == -1
    if number % 100 == 99:
        os.fchmod(os.open("d/f", 0), 0o600); os.unlink(f"d/{number}")
"""
    changes = TracedCommand(run, python(CALLING + source)).wait().changes()
    assert [each for each in changes if each.startswith("create")] == [f"create d/{number}" for number in range(300)]
    assert [each for each in changes if each.startswith("delete")] == ["delete d/99", "delete d/199", "delete d/299"]
    assert changes.count("metadata d/f") == 3


def test_connects_are_recorded_with_their_addresses(run, monkeypatch):
    monkeypatch.chdir(run.spec.workspace)
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as unix:
        unix.bind("d/socket")
        unix.listen()
        port = server.getsockname()[1]
        source = f"socket.socket().connect(('127.0.0.1', {port})); socket.socket(socket.AF_UNIX).connect('d/socket')"
        traced = TracedCommand(run, python(CALLING + source)).wait()
    found = [each[2:] for each in traced.record.read(only=TracedConnect)]
    assert found == [("inet", "127.0.0.1", port), ("unix", f"{run.spec.workspace}/d/socket", 0)]


RING = """
settings = ctypes.create_string_buffer(120)
ring = libc.syscall(425, 4, settings)
if ring < 0:
    sys.exit(print("forbidden"))
_, tail, *_, slots = struct.unpack_from("7I", settings, 40)
queue, entries = mmap.mmap(ring, slots + 16), mmap.mmap(ring, 256, offset=0x10000000)
name = ctypes.create_string_buffer(b"d/f")
struct.pack_into("B3xiQQ", entries, 0, int(sys.argv[1]), -100, 0, ctypes.addressof(name))
struct.pack_into("I", queue, tail, 1)
call("io_uring_enter", ring, 1, 1, 1, 0, 0)
"""


def test_a_ring_is_noted_as_unseen_once_it_is_given_a_path_to_change(run):
    nothing, unlink = (TracedCommand(run, python(CALLING + RING, operation)).wait().unseen() for operation in (0, 36))
    shows_entries = tuple(map(int, os.uname().release.split(".")[:2])) >= (5, 16)
    was_allowed = not os.path.exists(f"{run.spec.workspace}/d/f")
    assert (nothing, unlink) == (["io_uring"] * (was_allowed and not shows_entries), ["io_uring"] * was_allowed)


def test_a_call_of_another_abi_is_noted_as_unseen(run):
    assert TracedCommand(run, python(CALLING + "libc.syscall(0x40000000 + 39)")).wait().unseen() == ["other_abi"]


def test_files_that_stay_open_or_mapped_or_are_inherited_can_be_asked_for(run):
    source = """
kept, read = open("kept", "w"), open("d/f")
open("closed", "w").close()
fd = os.open("mapped", 66); os.ftruncate(fd, 10)
libc.mmap(None, 10, 3, 1, fd, 0); os.close(fd)
print(flush=True); sys.stdin.read()
"""
    with open(f"{run.spec.workspace}/inherited", "w") as file:
        traced = TracedCommand(run, python(CALLING + source), stdin=subprocess.PIPE, stderr=file)
    traced.process.stdout.readline()
    assert set(map(os.path.basename, traced_processes.open_for_writing(run.folder))) == {"kept", "mapped", "inherited"}
    assert traced.wait().changes()[0] == "write inherited"
    until(lambda: traced.record.tracer_events()[-1].event == "ended")
    assert traced_processes.open_for_writing(run.folder) == set()


def test_a_record_survives_half_a_line_and_a_full_disk(tmp_path, monkeypatch):
    (tmp_path / FILE_NAME).write_text('["change",1,1,"create","/first",null,null]\n["change",2,1,"cre')
    record, writer = TraceRecord(tmp_path), TraceWriter(tmp_path)
    start = record.end()
    writer.change(1, "create", "/second")

    def full(fd, data):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", full)
        writer.change(1, "create", "/held")
        assert not writer.flush()
    assert writer.flush()
    writer.close()
    assert [each.path for each in record.changes(0, start)] == ["/first"]
    assert [each.path for each in record.changes(start)] == ["/second", "/held"]
