"""After a revert or a redo, real build tools build the right program, and a person's rebuild is no conflict."""

import json
import os
import sys
from dataclasses import dataclass, field, replace

import pytest

from support import build_tools
from support.trees import tree, write
from takeback.effects.export.destination import ExportFolder
from takeback.effects.export.exporter import export_at
from takeback.effects.export.points import end_of
from takeback.effects.files import describe
from takeback.effects.files.builds.makefiles import rules_in

pytest_plugins = ["support.bench", "support.journaled"]

TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"


@dataclass(frozen=True)
class Program:
    """It prints two words. Each comes from a source of its own, which is a file name and a template."""

    tools: tuple[str, ...]
    command: str
    run: str
    sources: tuple[tuple[str, str], tuple[str, str]]
    files: dict[str, str] = field(default_factory=dict)

    @property
    def build(self):
        """It ends once the file system's clock has ticked, so that whatever is written next is newer."""
        return f"{self.command}; touch ../built; until [ ../now -nt ../built ]; do touch ../now; done"

    def set_up(self, project):
        build_tools.provide(project, *self.tools)
        write(project, self.files)
        project.sh(f"{self.edit(0, 'a0')}; {self.edit(1, 'b0')}")

    def edit(self, which, word):
        name, template = self.sources[which]
        return f"mkdir -p $(dirname {name}); echo '{template.replace('WORD', word)}' > {name}"

    def prints(self, project):
        return project.sh(f"{{ {self.build}; }} >&2; {self.run}")


C_SOURCES = (("a.c", 'char *a = "WORD";'), ("b.c", 'char *b = "WORD";'))
C_MAIN = 'int printf(const char *, ...); extern char *a, *b; int main() { printf("%s %s", a, b); }'
TEXTS = (("a.in", "WORD"), ("b.in", "WORD"))
TS_SOURCES = (("src/a.ts", 'export const a: string = "WORD";'), ("src/b.ts", 'export const b: string = "WORD";'))


def typescript(build, out_dir, **options):
    options = {
        "rootDir": "src",
        "outDir": out_dir,
        "module": "commonjs",
        "lib": ["es5"],
        "skipLibCheck": True,
        **options,
    }
    run = f"""sed -n 's/^exports.[ab] = "\\(.*\\)";/\\1/p' {out_dir}/a.js {out_dir}/b.js | xargs"""
    config = "// The project.\n" + json.dumps({"compilerOptions": options, "include": ["src"]})
    return Program(("node", "tsc"), build, run, TS_SOURCES, {"tsconfig.json": config})


CARGO = Program(
    ("cargo", "cc"),
    "cargo build -q --offline",
    "${CARGO_TARGET_DIR:-target}/debug/app",
    (("src/main.rs", 'mod b; fn main() { print!("WORD {}", b::B) }'), ("src/b.rs", 'pub const B: &str = "WORD";')),
    {"Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n[profile.dev]\ndebug = false\n'},
)
MAKE = Program(
    ("make", "cc"),
    "make -s",
    "./app",
    C_SOURCES,
    {"main.c": C_MAIN, "Makefile": "$(subst x,,axpp): main.o a.o b.o\n\tcc -o $@ $^\n"},
)
MAKE_TEXT = Program(
    ("make",),
    "make -s",
    "xargs < all.txt",
    TEXTS,
    {"Makefile": "ALL = all.txt\n$(ALL): a.mid b.mid\n\tcat $^ > $@\n%.mid: %.in\n\tcp $< $@\n"},
)
NINJA = Program(
    ("ninja",),
    "ninja",
    "xargs < gen/all",
    TEXTS,
    {
        "build.ninja": "builddir = gen\nrule cat\n  command = cat $in > $out\n  restat = 1\n"
        "build gen/a: cat a.in\nbuild gen/b: cat b.in\nbuild gen/all: cat gen/a gen/b\n"
    },
)
TSC = typescript("tsc", "lib", incremental=True)
PROGRAMS = {
    "cargo": CARGO,
    "make": MAKE,
    "make-text": MAKE_TEXT,
    "ninja": NINJA,
    "tsc": TSC,
    "tsc-build": typescript("tsc --build", "dist"),
}


def notes(bench, reversal):
    return "; ".join(describe.notes(reversal.plan, str(bench.path)))


def only(bench, action, *names):
    return action.only(path for path in action.changes if os.path.relpath(path, bench.path).startswith(names))


@pytest.mark.parametrize("program", [MAKE_TEXT, NINJA], ids=["make", "ninja"])
def test_a_redo_brings_back_no_output_that_looks_fresh(bench, program):
    program.set_up(bench)
    bench.sh(f"{program.build}; {program.edit(0, 'a1')}")
    before = tree(bench)
    undone = bench.undo_cleanly(bench.act(program.build))
    assert tree(bench) == before and not notes(bench, undone)
    bench.sh(program.edit(1, "b1"))
    bench.redo(undone)  # Its outputs lack the edit that has been made since.
    assert program.prints(bench) == "a1 b1"


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_the_person_edits_and_the_agent_builds(bench, program):
    program.set_up(bench)
    bench.sh(f"{program.build}; {program.edit(0, 'a1')}")
    before = tree(bench)
    bench.undo_cleanly(bench.act(program.build))
    assert tree(bench) == before
    assert program.prints(bench) == "a1 b0"


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_what_the_person_rebuilt_stays_and_is_no_conflict(bench, program):
    program.set_up(bench)
    bench.sh(program.build)
    action = bench.act(f"{program.edit(0, 'a1')}; {program.build}")
    bench.sh(program.edit(1, "b1"))
    assert program.prints(bench) == "a1 b1"
    undone = bench.undo_cleanly(action)
    assert "rebuilt since" in notes(bench, undone) and bench.sh(program.run) == "a1 b1"
    assert program.prints(bench) == "a0 b1"


@pytest.mark.parametrize("name", ["build/.env", "build/settings.json", "build/deploy.sh", "target/signing.key"])
def test_a_rebuild_does_not_excuse_a_persons_file_beside_it(bench, journaled, name):
    folder = name.partition("/")[0]
    write(bench, {"Cargo.toml": "", ".gitignore": folder, name: "mine", f"{folder}/app.js": "0", f"{folder}/b.js": "0"})
    bench.sh(f"git init -q; chmod 600 {name} {folder}/*.js; chmod 700 {folder}")
    run = journaled()
    action = run.act(f"chmod -R a+rw {folder}; echo 1 | tee {name} {folder}/*.js")
    bench.sh(f"echo 2 > {folder}/app.js")
    built = os.stat(bench / folder / "app.js").st_mtime_ns
    moved = run.move(action)
    assert not moved.failed and name in moved.taken.effect.summary and "app.js" not in moved.taken.effect.summary
    assert bench.sh(f"cat {folder}/*.js {name} | xargs") == "2 1 mine"
    assert bench.sh(f"stat -c %a {folder} {folder}/*.js {name} | xargs") == "700 600 600 600"
    assert os.stat(bench / folder / "app.js").st_mtime_ns == built


def test_a_rebuild_that_wrote_the_actions_own_outputs_last(bench):
    write(bench, {"package.json": "", ".next/a": "0", ".next/b": "0"})
    action = bench.act("printf 1 > .next/a")
    bench.sh("printf 2 > .next/b; until [ .next/a -nt .next/b ]; do printf 1 > .next/a; done")
    assert ".next/: rebuilt" in notes(bench, bench.undo_cleanly(action)) and bench.sh("cat .next/*") == "12"


def test_cargos_records_that_a_build_rewrote_with_the_same_contents(bench):
    """With one source they never differ, so the action does not hold them."""
    program = replace(CARGO, sources=(("src/main.rs", 'fn main() { print!("WORD") }'), ("unused", "")))
    program.set_up(bench)
    bench.sh(f"{program.build}; {program.edit(0, 'a1')}")
    bench.undo_cleanly(bench.act(program.build))
    assert program.prints(bench) == "a1"


def test_the_agent_made_the_target_folder_and_the_person_built_more_in_it(bench):
    CARGO.set_up(bench)
    action = bench.act(f"{CARGO.edit(0, 'a1')}; {CARGO.build}")
    bench.sh("cargo check -q --offline")
    built = tree(bench / "target")
    assert notes(bench, bench.undo_cleanly(action)) == "target/: rebuilt since, so left in place"
    assert tree(bench / "target") == built and CARGO.prints(bench) == "a0 b0"


def test_outputs_outside_the_workspace_are_older_than_restored_sources(bench):
    CARGO.set_up(bench)
    bench.env["CARGO_TARGET_DIR"] = str(bench.beside("elsewhere"))
    bench.undo_cleanly(bench.act(f"{CARGO.edit(0, 'a1')}; {CARGO.build}"))
    assert CARGO.prints(bench) == "a0 b0"


@pytest.mark.parametrize(
    ("program", "ignored", "undone", "expected"),
    [
        (TSC, ["lib/"], ("",), "a0 b0"),
        (TSC, ["*.tsbuildinfo"], ("lib",), "a1 b0"),
        (TSC, [], ("src", "tsconfig"), "a0 b0"),
        (NINJA, [], ("gen/a",), "a1 b0"),
        (NINJA, [".ninja_log"], ("gen",), "a1 b0"),
        (MAKE_TEXT, ["all.txt"], ("",), "a0 b0"),
    ],
)
def test_only_a_part_of_a_build_goes_back(bench, program, ignored, undone, expected):
    bench.configure(ignore=ignored)
    program.set_up(bench)
    bench.sh(program.build)
    bench.undo_cleanly(only(bench, bench.act(f"{program.edit(0, 'a1')}; {program.build}"), *undone))
    assert program.prints(bench) == expected


def test_force_restores_rebuilt_outputs_and_misleads_nobody(bench):
    TSC.set_up(bench)
    bench.sh(TSC.build)
    action = bench.act(f"{TSC.edit(0, 'a1')}; {TSC.build}; {TSC.edit(1, 'b1')}")
    bench.sh(TSC.build)
    bench.undo_cleanly(action, force=True)
    assert bench.sh(TSC.run) == "a0 b1" and TSC.prints(bench) == "a0 b0"


def test_the_agent_configures_and_the_person_builds(bench):
    files = {"CMakeCache.txt": "", "Makefile": "app: flags\n\tcp flags app\n", "flags": "old"}
    write(bench / "debug", files)  # As in CMake's folder, nothing would make the flags anew.
    build_tools.provide(bench, "make")
    action = bench.act("echo new > debug/flags")
    bench.sh("make -C debug")
    assert "debug/: rebuilt" in notes(bench, bench.undo_cleanly(action))
    assert bench.sh("cat debug/flags debug/app | xargs") == "new new"


@pytest.mark.parametrize("rebuilds", [False, True])
def test_a_long_revert_with_one_write(bench, journaled, rebuilds):
    MAKE_TEXT.set_up(bench)
    bench.sh(f"{MAKE_TEXT.build}; {MAKE_TEXT.edit(1, 'b1')}")
    run = journaled()
    for word in ("a1", "a2", "a3"):
        run.act(MAKE_TEXT.edit(0, word))
        run.act(MAKE_TEXT.build)
    if rebuilds:
        bench.sh(f"{MAKE_TEXT.edit(1, 'b2')}; {MAKE_TEXT.build}")
    assert not any(moved.failed for moved in run.rollback())
    assert any(run.run.folder.glob("reverts/*.fold")) and MAKE_TEXT.prints(bench) == ("a0 b2" if rebuilds else "a0 b1")


@pytest.mark.parametrize("change", ["echo extra > c.in", "ln -sf b.in link.in"])
def test_make_learns_that_a_source_has_gone_or_a_link_has_changed(bench, change):
    files = {"Makefile": "include rules.mk\n", "rules.mk": "all.txt: $(sort $(wildcard *.in))\n\tcat $^ > $@\n"}
    program = replace(MAKE_TEXT, files=files)
    program.set_up(bench)
    bench.sh("ln -s a.in link.in")
    action = bench.act(change)
    assert program.prints(bench) != "a0 b0 a0"
    bench.undo_cleanly(action)
    assert program.prints(bench) == "a0 b0 a0"


def test_an_export_builds_the_right_program_too(bench, journaled):
    program = replace(MAKE_TEXT, sources=(("z.in", "WORD"), ("a.in", "WORD")))
    program = replace(program, files={"Makefile": "all.txt: z.in a.in\n\tcat $^ > $@\n"})
    program.set_up(bench)
    bench.sh(f"{MAKE_TEXT.build}; {program.edit(0, 'a1')}")
    run = journaled().run
    export_at(end_of(run), ExportFolder(str(bench.beside("copy")), run.home))
    assert os.stat(bench.beside("copy/all.txt")).st_mtime < os.stat(bench / "Makefile").st_mtime
    assert bench.sh("cd ../copy; make -s; xargs < all.txt") == "a1 b0"


def test_bytecode_of_any_earlier_version_is_not_taken(bench):
    run = f"env -u PYTHONDONTWRITEBYTECODE {sys.executable} -c 'import module'"
    write(bench, {"module.py": "print(0)\n"})
    actions = [bench.act("echo 'print(1)' > module.py"), bench.act("rm module.py")]
    bench.undo_cleanly(actions[1])
    for ahead in range(3):  # Whichever second the revert falls in, one of the caches is for it.
        bench.sh(f"touch -d '+{ahead} seconds' module.py; PYTHONOPTIMIZE={ahead} {run}")
    bench.sh("touch -d '1 hour ago' module.py")
    bench.undo_cleanly(actions[0])
    assert [bench.sh(f"PYTHONOPTIMIZE={level} {run}") for level in range(3)] == ["0"] * 3


@pytest.mark.parametrize("folder", ["target", "dist", "anything"])
def test_a_deleted_output_folder_comes_back(bench, folder):
    write(bench, {"Cargo.toml": "", f"{folder}/app": "old", f"{folder}/reports/only-copy": "mine"})
    write(bench, {"anything/CACHEDIR.TAG": TAG})
    bench.round_trip(f"rm -rf {folder}")
    write(bench, {f"{folder}/app": "old", f"{folder}/reports/only-copy": "mine\n", "anything/CACHEDIR.TAG": TAG})
    action = bench.act(f"rm -rf {folder}")
    write(bench, {f"{folder}/app": "rebuilt"})
    bench.undo_cleanly(action)
    assert bench.sh(f"cat {folder}/reports/only-copy {folder}/app").split() == ["mine", "rebuilt"]


def test_outputs_that_the_person_cleaned_away_stay_away(bench):
    write(bench, {"cache/CACHEDIR.TAG": TAG, "cache/a/changed": "0", "cache/a/deleted": "0", "source": "0"})
    action = bench.act("echo 1 | tee source cache/a/changed cache/new; rm cache/a/deleted")
    bench.sh("rm -r cache")
    bench.undo_cleanly(action)
    assert os.listdir(bench) == ["source"] and (bench / "source").read_text() == "0"


@pytest.mark.parametrize(
    ("path", "setup", "is_output"),
    [
        ("x/f", f"echo '{TAG}' > x/CACHEDIR.TAG", True),
        ("x/f", "echo 'Signature: mine' > x/CACHEDIR.TAG", False),
        ("x/f", f"echo '{TAG}' > x/CACHEDIR.TAG; git add x/f", False),
        ("x/lib/f", f"echo '{TAG}' > x/CACHEDIR.TAG; touch x/pyvenv.cfg", False),
        ("dist/f.js", "touch package.json", True),
        ("dist/f.js", "touch package.json dist/.gitkeep; git add dist/.gitkeep", True),
        ("dist/f.js", "touch package.json; git add dist", False),
        ("dist/f.js", "touch package.json; git add dist; git update-index --split-index", False),
        ("dist/f.js", "touch package.json dist/other; git add dist/other", False),
        ("dist/f.js", "true", False),
        ("build/release.sh", "touch Makefile", False),
        ("build/lib/f.py", "touch setup.py; echo /build/ > .gitignore", True),
        ("out/f.csv", "touch pyproject.toml", False),
        ("data/f", "touch package.json; echo data > .gitignore", False),
        ("node_modules/p/dist/f.js", "touch package.json node_modules/p/package.json", False),
        ("src/f.js", "touch tsconfig.json src/f.ts", True),
        ("src/f.js", "touch tsconfig.json", False),
        (".env", "printf '.env: .env.example\\n\\tcp $< $@' > Makefile", False),
        ("f.o", "touch Makefile", True),
        ("build/.env", "touch Makefile; echo build > .gitignore", False),
        (".coverage", "true", True),
        (".coverage.host.12.345", "true", True),
        (".coveragerc", "true", False),
        ("web/.eslintcache", "true", True),
        ("coverage.xml", "git add coverage.xml", False),
        (".hypothesis/examples/f", "true", True),
        ("test-results/.last-run.json", "touch package.json", True),
        ("test-results/f", "touch package.json; git add test-results", False),
        ("f.o", "touch Makefile; git add f.o", False),
    ],
)
def test_only_an_output_is_no_conflict(bench, path, setup, is_output):
    write(bench, {path: "original"})
    bench.sh(f"git init -q; {setup}")
    action = bench.act(f"echo agent > {path}")
    write(bench, {path: "person"})
    assert bench.stuck(bench.undo(action)) == (set() if is_output else {path})
    assert (bench / path).read_text() == "person"


def test_installed_packages_go_although_the_person_has_used_them(bench):
    write(bench, {"package.json": "", ".venv/CACHEDIR.TAG": TAG, ".venv/pyvenv.cfg": "", ".venv/lib/old.py": ""})
    before = tree(bench)
    installed = {".venv/lib/new/__init__.py": "", "node_modules/p/package.json": "", "node_modules/p/dist/p.js": ""}
    action = bench.act(lambda: write(bench, installed))
    used = (".venv/lib/new/__pycache__/__init__.pyc", "node_modules/.cache/x", "node_modules/.vite/deps/x")
    write(bench, dict.fromkeys(used, ""))
    bench.undo_cleanly(action)
    assert tree(bench) == before


def test_a_build_that_may_be_the_persons_is_no_reason_to_be_stuck(bench):
    write(bench, {"Cargo.toml": "", "target/app": "0", "source": "0"})
    action = bench.act("echo 1 | tee source target/app")
    bench.undo_cleanly(replace(action, doubtful=frozenset([str(bench / "target/app")])))
    assert bench.sh("cat source target/app") == "01"


def test_the_targets_of_a_makefile():
    rules = rules_in(
        "SRC := a.md \\\n  b.md\nOUT = $(SRC:.md=.html)\nX = $(X)$(X)$(X)$(X)$(X)$(X)$(X)$(X)$(X)\n"
        "$(OUT) $(X): style.css # why\n\n\tmake-it\n"
        "short: a ; cp a short\n"
        "needs-only: header.h\n"
        "first-time: | folder\n\ttouch $@\n"
        "$(OBJ): obj/%.js: src/%.coffee\n\tcoffee\n"
    )
    named = ("a.html", "b.html", "short", "needs-only", "first-time", "obj/x.js", "obj/y.js", "a.md")
    assert [name for name in named if rules.make(name, "src/x.coffee".__eq__)] == [
        "a.html",
        "b.html",
        "short",
        "obj/x.js",
    ]
