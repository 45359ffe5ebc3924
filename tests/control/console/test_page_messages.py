"""The console's catalogues, and the rules that its page keeps to."""

import ast
import json
import re
from pathlib import Path
from typing import get_args

import pytest

from support.paths import ROOT
from takeback.contract import names
from takeback.contract.model import base
from takeback.control.console.server import PAGE
from takeback.control.console.wording import for_the_page

CATALOGUES = {path.stem: json.loads(path.read_text()) for path in (PAGE / "messages").glob("*.json")}
SCRIPTS = "\n".join(path.read_text() for path in PAGE.rglob("*.js"))
ENGLISH = CATALOGUES["en"]
CAUSES = {*get_args(names.TroubleKind), "workspace", "deadline", "cancelled", "interrupted", "exit", "step", "unknown"}
CAUSES |= {"workflow", "cut_off"}
CAUSES -= {"question"}  # That is a wait, and never a failure.


def placeholders(entry):
    return set(re.findall(r"\{(\w+)\}", entry if isinstance(entry, str) else entry["other"]))


def test_the_switch_offers_each_catalogue():
    offered = re.findall(r'([\w-]+)"?: "', re.search(r"LANGUAGES = \{(.*?)\}", SCRIPTS, re.S)[1])
    assert set(offered) == set(CATALOGUES) >= {"en", "de"}


@pytest.mark.parametrize("language", CATALOGUES)
def test_a_catalogue_has_every_message_cause_and_phase(language):
    catalogue = CATALOGUES[language]
    assert catalogue.keys() == ENGLISH.keys()
    for key, entry in catalogue.items():
        assert entry and placeholders(entry) == placeholders(ENGLISH[key]), key
    for kind, values in (("cause", CAUSES), ("phase", get_args(base.Phase))):
        assert len({catalogue[f"{kind}.{value}"] for value in values}) == len(values) > 3


def test_every_message_that_the_page_names_is_there():
    groups = "|".join({key.partition(".")[0] for key in ENGLISH})
    named = set(re.findall(rf'(?<!form\()"((?:{groups})\.[\w.-]+)"', SCRIPTS))
    assert len(named) > 150 and named - ENGLISH.keys() == set()


def test_nothing_in_the_page_parses_markup_or_comes_from_elsewhere():
    assert not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|DOMParser|\beval\(", SCRIPTS)
    for path in filter(Path.is_file, PAGE.rglob("*")):
        assert set(re.findall(r"https?://[\w.]+", path.read_text())) <= {"http://www.w3.org"}, path


def sources(*folders):
    root = ROOT
    return [path for folder in folders for path in (root / folder).rglob("*.py")]


def test_every_refusal_of_a_run_has_words_of_the_pages_own():
    text = "\n".join(path.read_text() for path in sources("contract", "interceptors", "workflows"))
    codes = set(re.findall(r'Refusal\(\s*code="(\w+)"', text))
    # The page sends none of the first three. The others carry an error that nobody can foresee.
    codes -= {"malformed", "person_only", "reason_required", "host_failed", "worker_lost"}
    assert len(codes) > 20 and {code for code in codes if f"error.{code}" not in ENGLISH} == set()


@pytest.mark.parametrize("language", CATALOGUES)
def test_no_message_advises_a_flag(language):
    assert not re.search(r"\s--[a-z]", json.dumps(CATALOGUES[language]))


def test_no_problem_of_a_stuck_action_reaches_the_page_with_the_flag_for_force():
    texts = [
        node.value
        for path in sources("effects", "workflows", "interceptors")
        if not path.name.startswith("known")  # Other programs' command lines.
        for parent in ast.walk(ast.parse(path.read_text()))
        if not isinstance(parent, ast.Expr)  # A docstring.
        for node in ast.iter_child_nodes(parent)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and re.search(r"--force\b.*[ .]", node.value)
    ]
    assert len(texts) > 5
    assert [text for text in texts if "--force" in for_the_page(f"It failed. {text.strip()}", {})] == []
    quoted = "Its undo command failed: git push --force origin main"
    assert for_the_page(quoted, {}) == quoted


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("It undid a3, from before this point", "It undid “Book”, from before this point"),
        ("It undid a1, from before this point", "It undid an earlier action, from before this point"),
        ("a3: It was gone already.", "“Book”: It was gone already."),
        ("a3: it has been changed since", "a3: it has been changed since"),
        (
            "What another conversation did meanwhile stays: a3, a3.1.",
            "What another conversation did meanwhile stays: “Book”, “Part”.",
        ),
        (
            "a3, of the same call, stays in effect (1 row). `undo --action a3` takes it.",
            "“Book”, of the same call, stays in effect (1 row). Undo it on the timeline.",
        ),
        (
            "With no undo command, what these did outside the workspace stays: a3 Book, a4 Pay.",
            "With no undo command, what these did outside the workspace stays: Book, Pay.",
        ),
    ],
)
def test_a_problem_or_a_note_names_actions_by_their_labels(stored, shown):
    assert for_the_page(stored, {"a3": "Book", "a3.1": "Part"}) == shown
