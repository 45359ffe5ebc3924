"""The commands, links and source paths in the docs and in `--help` are ones that exist."""

import re
import shlex

from click.testing import CliRunner

from support.paths import ROOT
from takeback.control.cli.main import cli

PAGES = [ROOT / "README.md", ROOT / "deploy/README.md", *sorted((ROOT / "docs").glob("*.md"))]
ALL_PAGES = [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]


def commands_in(text):
    for line in re.findall(r"^ *(?:\w+=\S+ )*takeback ([a-z].*)", text.replace("\\\n", ""), re.MULTILINE):
        yield shlex.split(re.split(r" (?:&&?|\||>) ?", line)[0], comments=True)


def test_every_command_that_is_shown_parses():
    blocks = [block for page in PAGES for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)]
    shown = [words for text in blocks + [each.epilog for each in cli.commands.values()] for words in commands_in(text)]
    assert len(shown) > 2 * len(cli.commands)
    for name, *arguments in shown:
        cli.commands[name].make_context(name, arguments)


def test_no_summary_in_the_help_is_cut_off():
    summaries = CliRunner().invoke(cli, ["--help"]).output.partition("\nStart:")[2]
    assert "rollback" in summaries and not re.findall(r".*\.\.\.$", summaries, re.MULTILINE)


def test_nothing_tells_anybody_to_install_the_name_from_pypi():
    sources = [path for folder in (ROOT / "src/takeback").iterdir() for path in folder.glob("**/*.py")]
    by_name = re.compile(r"""(?:pipx?|uv tool) install (?:--\S+ )*['"]?takeback""")
    assert not [path for path in [*PAGES, *sources, *ROOT.glob("examples/*.py")] if by_name.search(path.read_text())]


def prose_of(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = target.partition("#")
        yield ((page.parent / path).resolve() if path else page), anchor


def test_every_link_leads_to_a_file_and_a_heading_that_exist():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in ALL_PAGES
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    assert not set(PAGES[1:]) - {file for file, _ in links_of(ROOT / "README.md")}


def test_every_source_path_that_is_named_exists():
    layers = [each.name for each in (ROOT / "src/takeback").iterdir()]
    top = "|".join([*layers, "benchmarks", "deploy", "docs", "examples", "src/takeback", "tests"])
    # The store's folders on disk share their first part with the source's `store/` and `effects/`.
    in_a_home = re.compile(r"(store|effects)/(?!.*\.py$)")
    named = {
        (page.name, path)
        for page in ALL_PAGES
        for span in re.findall(r"`([^`]+)`", prose_of(page))
        for path in re.findall(rf"(?:^| )((?:{top})/[\w./*-]*)", span)
        if not in_a_home.match(path)
    }
    assert len(named) > 20
    assert not sorted((page, path) for page, path in named if not any(ROOT.glob(path.rstrip("/"))))
