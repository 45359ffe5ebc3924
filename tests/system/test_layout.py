"""A name leads to one place in the source."""

import ast
from collections import defaultdict

from support.paths import ROOT


def test_no_two_public_classes_share_a_name():
    homes = defaultdict(list)
    for layer in (ROOT / "src/takeback").iterdir():
        for path in layer.glob("**/*.py"):
            for node in ast.parse(path.read_text()).body:
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    homes[node.name].append(str(path.relative_to(ROOT)))
    assert len(homes) > 300
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
