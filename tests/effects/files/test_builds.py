"""After a revert or a redo, real build tools build the right program, and a person's rebuild is no conflict."""

import json
import os
import sys
from dataclasses import dataclass, field, replace

import pytest

from support.checks.trees import tree, write
from support.system import build_tools
from takeback.effects.export.destination import ExportFolder
from takeback.effects.export.exporter import export_at
from takeback.effects.export.points import end_of
from takeback.effects.files import describe
from takeback.effects.files.builds.makefiles import rules_in

pytest_plugins = ["support.in_process.file_run", "support.in_process.journaled_run"]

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


def notes(file_run, reversal):
    return "; ".join(describe.notes(reversal.plan, str(file_run.path)))


def only(file_run, action, *names):
    return action.only(path for path in action.changes if os.path.relpath(path, file_run.path).startswith(names))


@pytest.mark.parametrize("program", [MAKE_TEXT, NINJA], ids=["make", "ninja"])
def test_a_redo_brings_back_no_output_that_looks_fresh(file_run, program):
    program.set_up(file_run)
    file_run.sh(f"{program.build}; {program.edit(0, 'a1')}")
    before = tree(file_run)
    undone = file_run.undo_cleanly(file_run.act(program.build))
    assert tree(file_run) == before and not notes(file_run, undone)
    file_run.sh(program.edit(1, "b1"))
    file_run.redo(undone)  # Its outputs lack the edit that has been made since.
    assert program.prints(file_run) == "a1 b1"


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_the_person_edits_and_the_agent_builds(file_run, program):
    program.set_up(file_run)
    file_run.sh(f"{program.build}; {program.edit(0, 'a1')}")
    before = tree(file_run)
    file_run.undo_cleanly(file_run.act(program.build))
    assert tree(file_run) == before
    assert program.prints(file_run) == "a1 b0"


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_what_the_person_rebuilt_stays_and_is_no_conflict(file_run, program):
    program.set_up(file_run)
    file_run.sh(program.build)
    action = file_run.act(f"{program.edit(0, 'a1')}; {program.build}")
    file_run.sh(program.edit(1, "b1"))
    assert program.prints(file_run) == "a1 b1"
    undone = file_run.undo_cleanly(action)
    assert "rebuilt since" in notes(file_run, undone) and file_run.sh(program.run) == "a1 b1"
    assert program.prints(file_run) == "a0 b1"


@pytest.mark.parametrize("name", ["build/.env", "build/settings.json", "build/deploy.sh", "target/signing.key"])
def test_a_rebuild_does_not_excuse_a_persons_file_beside_it(file_run, journaled, name):
    folder = name.partition("/")[0]
    write(
        file_run, {"Cargo.toml": "", ".gitignore": folder, name: "mine", f"{folder}/app.js": "0", f"{folder}/b.js": "0"}
    )
    file_run.sh(f"git init -q; chmod 600 {name} {folder}/*.js; chmod 700 {folder}")
    run = journaled()
    action = run.act(f"chmod -R a+rw {folder}; echo 1 | tee {name} {folder}/*.js")
    file_run.sh(f"echo 2 > {folder}/app.js")
    built = os.stat(file_run / folder / "app.js").st_mtime_ns
    moved = run.move(action)
    assert not moved.failed and name in moved.taken.effect.summary and "app.js" not in moved.taken.effect.summary
    assert file_run.sh(f"cat {folder}/*.js {name} | xargs") == "2 1 mine"
    assert file_run.sh(f"stat -c %a {folder} {folder}/*.js {name} | xargs") == "700 600 600 600"
    assert os.stat(file_run / folder / "app.js").st_mtime_ns == built


def test_a_rebuild_that_wrote_the_actions_own_outputs_last(file_run):
    write(file_run, {"package.json": "", ".next/a": "0", ".next/b": "0"})
    action = file_run.act("printf 1 > .next/a")
    file_run.sh("printf 2 > .next/b; until [ .next/a -nt .next/b ]; do printf 1 > .next/a; done")
    assert ".next/: rebuilt" in notes(file_run, file_run.undo_cleanly(action)) and file_run.sh("cat .next/*") == "12"


def test_cargos_records_that_a_build_rewrote_with_the_same_contents(file_run):
    """With one source they never differ, so the action does not hold them."""
    program = replace(CARGO, sources=(("src/main.rs", 'fn main() { print!("WORD") }'), ("unused", "")))
    program.set_up(file_run)
    file_run.sh(f"{program.build}; {program.edit(0, 'a1')}")
    file_run.undo_cleanly(file_run.act(program.build))
    assert program.prints(file_run) == "a1"


def test_the_agent_made_the_target_folder_and_the_person_built_more_in_it(file_run):
    CARGO.set_up(file_run)
    action = file_run.act(f"{CARGO.edit(0, 'a1')}; {CARGO.build}")
    file_run.sh("cargo check -q --offline")
    built = tree(file_run / "target")
    assert notes(file_run, file_run.undo_cleanly(action)) == "target/: rebuilt since, so left in place"
    assert tree(file_run / "target") == built and CARGO.prints(file_run) == "a0 b0"


def test_outputs_outside_the_workspace_are_older_than_restored_sources(file_run):
    CARGO.set_up(file_run)
    file_run.env["CARGO_TARGET_DIR"] = str(file_run.beside("elsewhere"))
    file_run.undo_cleanly(file_run.act(f"{CARGO.edit(0, 'a1')}; {CARGO.build}"))
    assert CARGO.prints(file_run) == "a0 b0"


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
def test_only_a_part_of_a_build_goes_back(file_run, program, ignored, undone, expected):
    file_run.configure(ignore=ignored)
    program.set_up(file_run)
    file_run.sh(program.build)
    file_run.undo_cleanly(only(file_run, file_run.act(f"{program.edit(0, 'a1')}; {program.build}"), *undone))
    assert program.prints(file_run) == expected


def test_force_restores_rebuilt_outputs_and_misleads_nobody(file_run):
    TSC.set_up(file_run)
    file_run.sh(TSC.build)
    action = file_run.act(f"{TSC.edit(0, 'a1')}; {TSC.build}; {TSC.edit(1, 'b1')}")
    file_run.sh(TSC.build)
    file_run.undo_cleanly(action, force=True)
    assert file_run.sh(TSC.run) == "a0 b1" and TSC.prints(file_run) == "a0 b0"


def test_the_agent_configures_and_the_person_builds(file_run):
    files = {"CMakeCache.txt": "", "Makefile": "app: flags\n\tcp flags app\n", "flags": "old"}
    write(file_run / "debug", files)  # As in CMake's folder, nothing would make the flags anew.
    build_tools.provide(file_run, "make")
    action = file_run.act("echo new > debug/flags")
    file_run.sh("make -C debug")
    assert "debug/: rebuilt" in notes(file_run, file_run.undo_cleanly(action))
    assert file_run.sh("cat debug/flags debug/app | xargs") == "new new"


@pytest.mark.parametrize("rebuilds", [False, True])
def test_a_long_revert_with_one_write(file_run, journaled, rebuilds):
    MAKE_TEXT.set_up(file_run)
    file_run.sh(f"{MAKE_TEXT.build}; {MAKE_TEXT.edit(1, 'b1')}")
    run = journaled()
    for word in ("a1", "a2", "a3"):
        run.act(MAKE_TEXT.edit(0, word))
        run.act(MAKE_TEXT.build)
    if rebuilds:
        file_run.sh(f"{MAKE_TEXT.edit(1, 'b2')}; {MAKE_TEXT.build}")
    assert not any(moved.failed for moved in run.rollback())
    assert any(run.run.folder.glob("reverts/*.fold")) and MAKE_TEXT.prints(file_run) == (
        "a0 b2" if rebuilds else "a0 b1"
    )


@pytest.mark.parametrize("change", ["echo extra > c.in", "ln -sf b.in link.in"])
def test_make_learns_that_a_source_has_gone_or_a_link_has_changed(file_run, change):
    files = {"Makefile": "include rules.mk\n", "rules.mk": "all.txt: $(sort $(wildcard *.in))\n\tcat $^ > $@\n"}
    program = replace(MAKE_TEXT, files=files)
    program.set_up(file_run)
    file_run.sh("ln -s a.in link.in")
    action = file_run.act(change)
    assert program.prints(file_run) != "a0 b0 a0"
    file_run.undo_cleanly(action)
    assert program.prints(file_run) == "a0 b0 a0"


def test_an_export_builds_the_right_program_too(file_run, journaled):
    program = replace(MAKE_TEXT, sources=(("z.in", "WORD"), ("a.in", "WORD")))
    program = replace(program, files={"Makefile": "all.txt: z.in a.in\n\tcat $^ > $@\n"})
    program.set_up(file_run)
    file_run.sh(f"{MAKE_TEXT.build}; {program.edit(0, 'a1')}")
    run = journaled().run
    export_at(end_of(run), ExportFolder(str(file_run.beside("copy")), run.home))
    assert os.stat(file_run.beside("copy/all.txt")).st_mtime < os.stat(file_run / "Makefile").st_mtime
    assert file_run.sh("cd ../copy; make -s; xargs < all.txt") == "a1 b0"


def test_bytecode_of_any_earlier_version_is_not_taken(file_run):
    run = f"env -u PYTHONDONTWRITEBYTECODE {sys.executable} -c 'import module'"
    write(file_run, {"module.py": "print(0)\n"})
    actions = [file_run.act("echo 'print(1)' > module.py"), file_run.act("rm module.py")]
    file_run.undo_cleanly(actions[1])
    for ahead in range(3):  # Whichever second the revert falls in, one of the caches is for it.
        file_run.sh(f"touch -d '+{ahead} seconds' module.py; PYTHONOPTIMIZE={ahead} {run}")
    file_run.sh("touch -d '1 hour ago' module.py")
    file_run.undo_cleanly(actions[0])
    assert [file_run.sh(f"PYTHONOPTIMIZE={level} {run}") for level in range(3)] == ["0"] * 3


@pytest.mark.parametrize("folder", ["target", "dist", "anything"])
def test_a_deleted_output_folder_comes_back(file_run, folder):
    write(file_run, {"Cargo.toml": "", f"{folder}/app": "old", f"{folder}/reports/only-copy": "mine"})
    write(file_run, {"anything/CACHEDIR.TAG": TAG})
    file_run.round_trip(f"rm -rf {folder}")
    write(file_run, {f"{folder}/app": "old", f"{folder}/reports/only-copy": "mine\n", "anything/CACHEDIR.TAG": TAG})
    action = file_run.act(f"rm -rf {folder}")
    write(file_run, {f"{folder}/app": "rebuilt"})
    file_run.undo_cleanly(action)
    assert file_run.sh(f"cat {folder}/reports/only-copy {folder}/app").split() == ["mine", "rebuilt"]


def test_outputs_that_the_person_cleaned_away_stay_away(file_run):
    write(file_run, {"cache/CACHEDIR.TAG": TAG, "cache/a/changed": "0", "cache/a/deleted": "0", "source": "0"})
    action = file_run.act("echo 1 | tee source cache/a/changed cache/new; rm cache/a/deleted")
    file_run.sh("rm -r cache")
    file_run.undo_cleanly(action)
    assert os.listdir(file_run) == ["source"] and (file_run / "source").read_text() == "0"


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
def test_only_an_output_is_no_conflict(file_run, path, setup, is_output):
    write(file_run, {path: "original"})
    file_run.sh(f"git init -q; {setup}")
    action = file_run.act(f"echo agent > {path}")
    write(file_run, {path: "person"})
    assert file_run.stuck(file_run.undo(action)) == (set() if is_output else {path})
    assert (file_run / path).read_text() == "person"


def test_installed_packages_go_although_the_person_has_used_them(file_run):
    write(file_run, {"package.json": "", ".venv/CACHEDIR.TAG": TAG, ".venv/pyvenv.cfg": "", ".venv/lib/old.py": ""})
    before = tree(file_run)
    installed = {".venv/lib/new/__init__.py": "", "node_modules/p/package.json": "", "node_modules/p/dist/p.js": ""}
    action = file_run.act(lambda: write(file_run, installed))
    used = (".venv/lib/new/__pycache__/__init__.pyc", "node_modules/.cache/x", "node_modules/.vite/deps/x")
    write(file_run, dict.fromkeys(used, ""))
    file_run.undo_cleanly(action)
    assert tree(file_run) == before


def test_a_build_that_may_be_the_persons_is_no_reason_to_be_stuck(file_run):
    write(file_run, {"Cargo.toml": "", "target/app": "0", "source": "0"})
    action = file_run.act("echo 1 | tee source target/app")
    file_run.undo_cleanly(replace(action, doubtful=frozenset([str(file_run / "target/app")])))
    assert file_run.sh("cat source target/app") == "01"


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
