import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {"graphs": set(), "perturb": {"graphs"}, "plausibility": {"graphs"}, "generator": {"graphs"}}
PACKAGES = ["sgg", *MAY_IMPORT]
# Each may import only those before it.
LEVELS = {
    "graphs": "errors support core images text formats datasets drawing rendered commands",
    "sgg": "settings devices fast features data transforms layers networks models judge prediction evaluation runs "
    "training export studies sweep demo commands",
}


def modules_of(package):
    """Each module's name, with the modules of ours that it imports anywhere."""
    for path in (ROOT / package).rglob("*.py"):
        names = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names.add(node.module)
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        yield module, {name for name in names if name.partition(".")[0] in ("run", *PACKAGES)} - {module}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way_between_packages(package):
    imported = {name.partition(".")[0] for _, names in modules_of(package) for name in names}

    assert imported == {package, *MAY_IMPORT[package]}


@pytest.mark.parametrize("package", LEVELS)
def test_imports_run_one_way_between_folders(package):
    def level(module):
        return LEVELS[package].split().index(module.split(".")[1])

    upward = [
        (module, name)
        for module, names in modules_of(package)
        for name in names
        if name.startswith(f"{package}.") and level(name) > level(module)
    ]

    assert upward == []


def test_no_modules_import_each_other_in_a_circle():
    imports = {module: names for package in PACKAGES for module, names in modules_of(package)}

    assert set(TopologicalSorter(imports).static_order()) == set(imports)


@pytest.mark.parametrize("package", LEVELS)
def test_no_folder_has_more_than_a_dozen_modules(package):
    sizes = {path.parent: len(list(path.parent.glob("[a-z]*.py"))) for path in (ROOT / package).rglob("__init__.py")}

    assert max(sizes.values()) <= 12, sizes
    assert sizes[ROOT / package] <= 3


def test_only_the_table_names_a_model():
    users = [module for module, names in modules_of("sgg") if any(name.startswith("sgg.models") for name in names)]

    assert [module for module in users if not module.startswith("sgg.models")] == []


def test_stats_and_score_do_without_the_slowest_imports():
    modules = "graphs.datasets.loading, graphs.datasets.stats, sgg.evaluation.recall"
    script = f"import sys, {modules}; print({{'torch_geometric', 'transformers'}} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).strip() == "set()"


def test_no_class_of_graphs_has_the_name_of_a_type_alias():
    nodes = [node for path in (ROOT / "graphs").rglob("*.py") for node in ast.parse(path.read_bytes()).body]
    classes = {node.name for node in nodes if isinstance(node, ast.ClassDef)}
    assigned = {ast.unparse(node.targets[0]) for node in nodes if isinstance(node, ast.Assign)}

    assert classes & assigned == set()
