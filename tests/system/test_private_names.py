"""Another library's private names are used only in a module called `*internals.py`, which bounds its version."""

import ast
import importlib
import sys
from functools import cache
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from support.harness.bare_install import PROJECT
from support.paths import ROOT
from takeback.contract.errors import TakebackError
from takeback.contract.library_checks import Library

DOCUMENTED = {"_exit", "_asdict", "_fields", "_make", "_replace"}
"""Of `os` and of named tuples."""
SDK_CORE = ["temporalio", "bridge"]
BY_NAME = {"getattr", "hasattr", "setattr", "delattr"}


@cache
def modules():
    """Each source module's syntax tree, by its dotted name."""
    package = ROOT / "src/takeback"
    paths = [*package.glob("*.py"), *(path for folder in package.iterdir() for path in folder.rglob("*.py"))]
    names = {path: ".".join(path.relative_to(package.parent).with_suffix("").parts) for path in paths}
    return {name.removesuffix(".__init__"): ast.parse(path.read_text()) for path, name in names.items()}


@cache
def nodes_of(tree):
    """Walking the trees is most of these tests' time."""
    return list(ast.walk(tree))


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name != "_" and name not in DOCUMENTED


def is_own_object(node):
    return isinstance(node, ast.Name) and node.id in ("self", "cls")


def imports_in(tree):
    for node in nodes_of(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def defined_in(tree):
    for node in nodes_of(tree):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_own_object(node.value):
            yield node.attr
        elif isinstance(node, ast.Call) and node.keywords and ast.unparse(node.func) == "vars(self).update":
            yield from (keyword.arg for keyword in node.keywords)


def used_in(tree):
    for node in nodes_of(tree):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in BY_NAME:
            yield from (each.value for each in node.args[1:2] if isinstance(each, ast.Constant))


def foreign_private_names(tree):
    """A private attribute counts as takeback's if this module defines it, or one that it imports does."""
    own, found = set(definitions(tree)), set()
    for name in imports_in(tree):
        parts = name.split(".")
        if parts[0] == "takeback":
            sources = filter(None, map(modules().get, (name, name.rpartition(".")[0])))
            own.update(defined for source in sources for defined in definitions(source))
        elif parts[0] not in sys.stdlib_module_names and (any(map(is_private, parts)) or parts[:2] == SDK_CORE):
            found.add(name)
    return found | {name for name in used_in(tree) if is_private(name) and name not in own}


@cache
def definitions(tree):
    return set(defined_in(tree))


def test_no_other_module_uses_a_foreign_private_name():
    found = {name: foreign_private_names(tree) for name, tree in modules().items() if not name.endswith("internals")}
    assert {name: private for name, private in found.items() if private} == {}


@pytest.mark.parametrize(
    "code",
    ["worker._bridge_worker", "getattr(x, '_graphs', {})", "from httpx._models import Request", "x._flag = False"],
)
def test_each_way_of_using_one_is_found(code):
    assert foreign_private_names(ast.parse(code))


def test_each_such_library_is_bounded_in_pyproject_as_its_module_says():
    lines = [*PROJECT["dependencies"], *(line for extra in PROJECT["optional-dependencies"].values() for line in extra)]
    declared = [Requirement(line) for line in lines]
    calls = (node for tree in modules().values() for node in nodes_of(tree) if isinstance(node, ast.Call))
    libraries = [call.args for call in calls if getattr(call.func, "id", None) == "Library"]
    assert libraries
    for name, _, supported in libraries:
        bounds = SpecifierSet(supported.value)
        assert any(each.operator == "<" for each in bounds) and version(name.value) in bounds, name.value
        assert {each.specifier for each in declared if each.name == name.value} == {bounds}, name.value


def test_a_name_that_has_gone_is_an_error_that_gives_both_versions():
    library = Library("temporalio", "1.99.0", ">=1.38,<1.39")
    assert library.get(importlib, "machinery.__name__") == "importlib.machinery"
    with pytest.raises(TakebackError, match=r"temporalio 1\.99\.0 .* `machinery\._gone`.*>=1\.38,<1\.39") as error:
        library.require(importlib, "machinery", "machinery._gone")
    assert error.value.code == "unsupported_version"
