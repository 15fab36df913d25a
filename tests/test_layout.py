import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {"graphs": set(), "perturb": {"graphs"}, "plausibility": {"graphs"}, "generator": {"graphs"}}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    imported = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])

    assert imported & {"sgg", "run", *MAY_IMPORT} == {package, *MAY_IMPORT[package]}
