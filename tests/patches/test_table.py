"""The patch table as a whole, against what is installed, and what its checks can tell."""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import pytest

from hyrea_plugins import hook
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.patches import FRAMEWORKS, rows_of
from hyrea_plugins.patches.row import Override, Patch, PrivateUse
from hyrea_plugins.utils.frameworks import installed_trainer
from tests.support import tiny

CPU_MODE_ONLY = ("accelerate", "ray")
TEXTS = {"reason": "A test.", "until": "Never."}
FRAMEWORK_SOURCE = """
class Base:
    def inherited(self): ...

class Actor(Base):
    field: int

    def __init__(self):
        self.assigned = self.only_read

    def update(self): ...
"""


def is_installed(framework):
    if framework in ("easyr1", "verl"):
        return framework == installed_trainer()
    return find_spec({"torch-fsdp": "torch", "math-verify": "math_verify"}.get(framework, framework)) is not None


def test_each_row_holds(tmp_path):
    """In a process of its own, since checking imports every module that has a row."""
    frameworks = list(filter(is_installed, (*FRAMEWORKS, *CPU_MODE_ONLY)))
    assert len(frameworks) >= 5
    code = f"from hyrea_plugins import hook; hook.require(*{frameworks}); print('All rows hold.')"
    assert "All rows hold." in tiny.run([sys.executable, "-c", code], tmp_path)


@pytest.mark.parametrize("framework", [*FRAMEWORKS, *CPU_MODE_ONLY])
def test_each_row_says_why_it_is_there_and_when_it_can_go(framework):
    for row in rows_of(framework):
        assert row.reason.endswith("."), row.target
        assert row.until.endswith("."), row.target
        assert row.upstream is None or row.upstream.startswith("https://github.com/"), row.target


@pytest.fixture
def framework(monkeypatch):
    """A loaded module that stands for another project."""
    module = ModuleType("some_framework")
    exec(FRAMEWORK_SOURCE, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(hook, "_patches_by_module", {})
    return module


@pytest.mark.parametrize("kind", [Override, PrivateUse])
def test_a_method_or_attribute_must_exist(framework, kind):
    def require(symbol):
        hook.require_rows("it", [kind(f"some_framework:{symbol}", **TEXTS)])

    for name in ("update", "inherited", "field", "assigned"):
        require(f"Actor.{name}")
    for symbol in ("Actor.renamed", "Actor.only_read", "Gone.update"):
        with pytest.raises(HyReaError, match=f"HyRea needs some_framework:{symbol}, which is not there"):
            require(symbol)


def subclass_with_renamed_method(base):
    class Subclass(base):
        def old_name(self): ...

    return Subclass


def test_our_own_subclass_does_not_hide_a_renamed_method(framework):
    patch = Patch("some_framework:Actor", f"{__name__}:subclass_with_renamed_method", **TEXTS)
    hook.require_rows("it", [patch, Override("some_framework:Actor.update", **TEXTS)])
    assert hasattr(framework.Actor, "old_name")
    with pytest.raises(HyReaError, match=r"Actor\.old_name"):
        hook.require_rows("it", [Override("some_framework:Actor.old_name", **TEXTS)])


@pytest.mark.parametrize(
    ("target", "wrapper", "cause"),
    [
        ("colorsys:gone", "os:getcwd", "HyRea needs colorsys:gone"),
        ("colorsys:rgb_to_hsv", "os:no_such_wrapper", "could not wrap colorsys:rgb_to_hsv"),
    ],
)
def test_a_patch_that_cannot_be_applied_stops_only_our_jobs(monkeypatch, target, wrapper, cause):
    monkeypatch.setattr(hook, "_patches_by_module", {})
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    rows = [Patch(target, wrapper, **TEXTS)]
    hook.watch(rows)
    assert import_module("colorsys").rgb_to_hsv(0, 0, 0) == (0, 0, 0)
    with pytest.raises(HyReaError, match=cause):
        hook.require_rows("it", rows)
