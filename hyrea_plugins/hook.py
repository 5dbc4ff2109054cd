"""Applies the patch table as its modules are imported. A .pth file calls `install` in every interpreter.

That reaches torchrun children, data workers and Ray workers alike. To keep it cheap, this module imports only what
the interpreter has loaded already.
"""

import os
import sys

from .patches import PATCHES, Patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

applied: set[Patch] = set()
_failures: dict[Patch, Exception] = {}
_watched: dict[str, list[Patch]] = {}


def on_cpu() -> bool:
    return os.environ.get("HYREA_DEVICE") == "cpu"


def vllm_platform() -> str | None:
    """The `vllm.platform_plugins` entry point."""
    return "hyrea_plugins.cpu.vllm_platform.CpuPlatform" if on_cpu() else None


def table() -> list[Patch]:
    if not on_cpu():
        return PATCHES
    from .cpu.patches import CPU_PATCHES

    return PATCHES + CPU_PATCHES


def install() -> None:
    """Safe to call again, and after the frameworks have been imported."""
    if on_cpu():
        from .cpu.environment import prepare

        prepare()
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    for patch in table():
        if patch not in _watched.setdefault(patch.module, []):
            _watched[patch.module].append(patch)
            if patch.module in sys.modules:
                _apply(patch)


def require(*projects: str) -> None:
    """Stops a HyRea job unless each of these projects' patches is live."""
    from contextlib import suppress
    from importlib import import_module

    from .errors import HyReaError

    for patch in table():
        if patch.project in projects:
            with suppress(ModuleNotFoundError):
                import_module(patch.module)
            if patch in _failures:
                cause = _failures[patch]
                raise HyReaError(f"HyRea could not wrap {patch}: {cause!r}. Install hyrea-plugins again.") from cause
            if patch not in applied:
                raise HyReaError(f"HyRea needs {patch}, which is not there. Install a supported {patch.project}.")


def verl_project() -> str:
    """EasyR1 and upstream verl share the import name `verl`."""
    root = sys.modules["verl"].__path__[0]
    return "easyr1" if os.path.exists(os.path.join(root, "trainer", "data_loader.py")) else "verl"


def _apply(patch: Patch) -> None:
    from importlib import import_module

    if patch.project in ("easyr1", "verl") and patch.project != verl_project():
        return
    owner: Any = sys.modules[patch.module]
    *path, attribute = patch.symbol.split(".")
    for step in path:
        owner = getattr(owner, step, None)
    if not hasattr(owner, attribute):
        return  # a symbol that has moved must not break other people's jobs; `require` stops ours
    home, _, function = patch.wrapper.partition(":")
    stock = getattr(owner, attribute)
    try:
        new = getattr(import_module(home), function)(stock)
    except Exception as error:
        if "vllm" not in patch.project:
            raise
        _failures[patch] = error  # other models can still be served; `guard.py` stops ours
        return
    if isinstance(new, type) and "<locals>" in new.__qualname__:  # pickle finds a class by these names
        new.__module__, new.__qualname__, new.__name__ = stock.__module__, stock.__qualname__, stock.__name__
    setattr(owner, attribute, new)
    applied.add(patch)


class _Finder:
    @classmethod
    def find_spec(cls, name: str, path: "Sequence[str] | None" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in _watched:
            return None
        others = [finder for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :] if hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, stock: "Any") -> None:
        self._stock = stock

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._stock, name)

    def exec_module(self, module: "Any") -> None:
        name = module.__name__
        module.__loader__ = module.__spec__.loader = self._stock
        self._stock.exec_module(module)
        for patch in _watched[name]:
            _apply(patch)
