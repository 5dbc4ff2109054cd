"""Which folder may import which, as docs/architecture.md says. Imports inside functions count too."""

import ast
import configparser
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("hyrea_plugins", "llamafactory_ext", "easyr1_ext")
FRAMEWORKS = ("llamafactory", "verl", "vllm", "ray", "deepspeed", "peft")


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


PATHS = {module_name(path): path for top in (*PACKAGES, "tests") for path in (ROOT / top).rglob("*.py")}


def read_imports(path, with_types):
    package = module_name(path.parent / "__init__.py")
    tree = ast.parse(path.read_text(encoding="utf-8"))
    if not with_types:
        tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING:")]
    imported = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            submodules = [f"{source}.{alias.name}" for alias in node.names]
            imported.update(name if name in PATHS else source for name in submodules)
    return imported


IMPORTS = {name: read_imports(path, with_types=False) for name, path in PATHS.items()}


def is_inside(name, *folders):
    return any(name == folder or name.startswith(f"{folder}.") for folder in folders)


@pytest.mark.parametrize(
    ("folder", "banned"),
    [
        *(
            (f"hyrea_plugins.{folder}", (*FRAMEWORKS, "llamafactory_ext", "easyr1_ext"))
            for folder in ("method", "latent_forward", "cold_start", "reward", "data")
        ),
        ("hyrea_plugins.method", ("hyrea_plugins.latent_forward", "hyrea_plugins.cold_start")),
        ("hyrea_plugins.latent_forward", ("hyrea_plugins.cold_start",)),
        *((package, ("tests", "benchmarks")) for package in PACKAGES),
        ("tests", ("benchmarks",)),
    ],
)
def test_a_folder_does_not_import(folder, banned):
    modules = [name for name in IMPORTS if is_inside(name, folder)]
    assert modules
    assert [(name, other) for name in modules for other in IMPORTS[name] if is_inside(other, *banned)] == []


def test_there_is_no_import_cycle():
    """The hook is left out. It must import the patch table late, and the table's modules ask it for the mode."""
    graph = {name: read_imports(path, with_types=True) & PATHS.keys() for name, path in PATHS.items()}
    del graph["hyrea_plugins.hook"]
    assert set(TopologicalSorter(graph).static_order()) >= graph.keys()


def test_no_test_imports_another():
    imported = set().union(*IMPORTS.values())
    assert [name for name in imported if is_inside(name, "tests") and not is_inside(name, "tests.support")] == []


def test_every_folder_is_installed():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = {name for name, path in PATHS.items() if path.name == "__init__.py" and is_inside(name, *PACKAGES)}
    assert set(setup["options"]["packages"].split()) == folders | {"hyrea_plugins.recipes"}
