"""The start-up hook: applies the patch table as the frameworks are imported.

A .pth file calls `install` in every interpreter, which reaches torchrun's children, data workers and Ray workers alike.
To keep that cheap, this module imports only what the interpreter has loaded already, and a framework's rows are read
only when that framework is imported.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from importlib.abc import Loader
    from importlib.machinery import ModuleSpec
    from types import ModuleType

    from .patches.row import Patch, Row

# Importing one of these packages loads its rows. math-verify is not here: only our grader's process checks its row.
_PACKAGES = ("transformers", "peft", "llamafactory", "vllm", "verl")
_CPU_MODE_PACKAGES = ("torch", "accelerate", "ray")

_patches_by_module: "dict[str, list[Patch]]" = {}


def in_cpu_mode() -> bool:
    return os.environ.get("HYREA_DEVICE") == "cpu"


def vllm_platform() -> str | None:
    """The `vllm.platform_plugins` entry point."""
    return "hyrea_plugins.cpu.vllm_platform.CpuPlatform" if in_cpu_mode() else None


def install() -> None:
    """Starts watching imports. It is safe to call again, and after the frameworks have been imported."""
    if in_cpu_mode():
        from .cpu.environment import prepare

        prepare()
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    for package in _patched_packages():
        if sys.modules.get(package) is not None:
            _watch_package(package)


def require(*frameworks: str) -> None:
    """Stops a HyRea job unless every row of these frameworks holds."""
    from .patches import rows_of

    for framework in frameworks:
        require_rows(framework, rows_of(framework))


def require_rows(framework: str, rows: "Sequence[Row]") -> None:
    """Like `require`, for a process that uses only part of the framework. A row's check imports its module."""
    from .patches.apply import check_row

    install()
    watch(rows)
    for row in rows:
        check_row(row, framework)


def watch(rows: "Iterable[Row]") -> None:
    """Applies each patch among the rows when its module is imported, or now if that has happened."""
    from .patches.apply import apply_patch
    from .patches.row import Patch

    for row in rows:
        if isinstance(row, Patch) and row not in _patches_by_module.setdefault(row.module, []):
            _patches_by_module[row.module].append(row)
            if row.module in sys.modules:
                apply_patch(row)


def _patched_packages() -> tuple[str, ...]:
    return _PACKAGES + _CPU_MODE_PACKAGES if in_cpu_mode() else _PACKAGES


def _watch_package(package: str) -> None:
    from .patches import rows_of
    from .utils.frameworks import installed_trainer

    framework = installed_trainer() if package == "verl" else package
    if framework is not None:
        watch(rows_of(framework))


class _Finder:
    """Lets the other finders locate a module that has patches, and puts `_PatchingLoader` around its loader."""

    @classmethod
    def find_spec(
        cls, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in _patches_by_module and name not in _patched_packages():
            return None
        for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _PatchingLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _PatchingLoader:
    """Runs a module with its own loader, and then applies its patches."""

    def __init__(self, original: "Loader") -> None:
        self._original = original

    def __getattr__(self, name: str) -> object:
        return getattr(self._original, name)

    def exec_module(self, module: "ModuleType") -> None:
        from .patches.apply import apply_patch

        name = module.__name__
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._original
        if name in _patched_packages():
            _watch_package(name)  # first, since a package may import its submodules as it runs
        self._original.exec_module(module)
        for patch in _patches_by_module.get(name, ()):
            apply_patch(patch)
