"""Imports run one way and form no cycle, and importing the package loads no heavy library."""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# From low to high. A package may import those on earlier lines, and those on its own line.
LAYERS = (
    ("errors", "typing", "validation", "introspection"),
    ("numerics",),
    ("data", "datasets"),
    ("filtering", "models"),
    ("calibration",),
    ("pde",),
    ("expectations",),
    ("solvers",),
    ("interface",),
    ("recursive",),
    ("io", "plots"),
    ("studies",),
    ("serialization",),
    ("sweeps",),
    ("cli", "__main__"),
)
LAYER_INDICES = {package: index for index, packages in enumerate(LAYERS) for package in packages}
SOURCE_PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("hjb", "bsde")
    for path in (ROOT / package).rglob("*.py")
}
SYNTAX_TREES = {module: ast.parse(path.read_bytes()) for module, path in SOURCE_PATHS.items()}


def find_imports(tree, known_modules=SOURCE_PATHS):
    """Return every imported module: also in functions, under TYPE_CHECKING and by `import_module`."""
    modules = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                modules |= {alias.name for alias in aliases}
            case ast.ImportFrom(module=parent, names=aliases):
                assert node.level == 0, "imports must be absolute"
                for alias in aliases:
                    submodule = f"{parent}.{alias.name}"
                    modules.add(submodule if submodule in known_modules else parent)
            case ast.Call(func=ast.Name(id="import_module"), args=[ast.Constant(value=str(name))]):
                modules.add(name)
    return modules


def find_cycle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def get_package(module, depth=1):
    return ".".join(module.split(".")[1 : 1 + depth])


IMPORTS = {module: find_imports(tree) for module, tree in SYNTAX_TREES.items()}
# `hjb` itself only re-exports the public names, lazily.
HJB_EDGES = [
    (module, imported)
    for module, imports in IMPORTS.items()
    for imported in imports
    if module.startswith("hjb.") and imported.startswith("hjb.")
]


def test_hidden_imports_form_detectable_cycles():
    sources = {
        "first": "if TYPE_CHECKING:\n    from second import Name",
        "second": "def function():\n    import third",
        "third": "import_module('first')",
    }
    graph = {module: find_imports(ast.parse(source), sources) for module, source in sources.items()}
    assert set(find_cycle(graph)) == set(sources)


def test_modules_form_no_import_cycle():
    graph = {module: imports for module, imports in IMPORTS.items() if module != "hjb"}
    assert find_cycle(graph) is None


def test_packages_form_no_import_cycle():
    graph = defaultdict(set)
    for module, imported in HJB_EDGES:
        if get_package(module) != get_package(imported):
            graph[get_package(module)].add(get_package(imported))
    assert graph["interface"] >= {"solvers"}
    assert find_cycle(graph) is None


def test_packages_import_no_higher_layer():
    upward_imports = [
        (module, imported)
        for module, imported in HJB_EDGES
        if LAYER_INDICES[get_package(imported)] > LAYER_INDICES[get_package(module)]
    ]
    assert upward_imports == []


def test_bsde_does_not_import_hjb():
    imports = set().union(*(imports for module, imports in IMPORTS.items() if module.startswith("bsde")))
    assert "numpy" in imports
    assert not {module for module in imports if module.split(".")[0] == "hjb"}


@pytest.mark.parametrize(
    ("library", "allowed_packages"),
    [("matplotlib", {"plots", "studies", "cli"}), ("click", {"cli"}), ("xgboost", set())],
)
def test_heavy_libraries_stay_in_their_packages(library, allowed_packages):
    packages = {
        get_package(module)
        for module, imports in IMPORTS.items()
        if module.startswith("hjb.") and any(name.split(".")[0] == library for name in imports)
    }
    assert packages <= allowed_packages


def test_numba_internals_are_used_in_one_module():
    private_packages = ("numba.core", "numba.misc", "numba.extending", "numba.np", "llvmlite")
    private_attributes = {"overloads", "fndesc", "call_conv", "targetoptions", "meminfo"}
    users = {
        module
        for module, tree in SYNTAX_TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and (node.attr in private_attributes or ast.unparse(node) in private_packages)
    }
    users |= {
        module for module, imports in IMPORTS.items() for name in imports if name.startswith(private_packages)
    }
    assert users == {"hjb.numerics.jit"}


def test_class_names_are_unique():
    modules_by_name = defaultdict(list)
    for module, tree in SYNTAX_TREES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                modules_by_name[node.name].append(module)
    assert {name: modules for name, modules in modules_by_name.items() if len(modules) > 1} == {}


@pytest.mark.parametrize(
    ("statement", "expected"),
    [("from hjb import *", ["numba", "numpy"]), ("import hjb.cli.main, bsde", [])],
)
def test_import_loads_only_the_libraries_that_it_needs(statement, expected):
    libraries = {"matplotlib", "numba", "numpy", "pandas", "xgboost"}
    code = f"import sys; {statement}; print(*sorted({libraries} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == expected
