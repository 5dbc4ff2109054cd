"""Which frameworks are installed, and whether HyRea has been tested with their versions."""

from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from ..errors import HyReaError
from ..vllm_plugin.compat import SUPPORTED_VERSIONS as VLLM_VERSIONS

SUPPORTED = {"llamafactory": ("0.9.5",), "verl": ("0.9.1",), "vllm": VLLM_VERSIONS}


def check_version(package: str) -> str:
    """Refuses an untested version. Returns the installed one, without a build's label such as `+cu128`."""
    installed = version(package).partition("+")[0].partition(".post")[0]
    if installed not in SUPPORTED[package]:
        raise HyReaError(
            f"HyRea supports {package} {' or '.join(SUPPORTED[package])}, but {installed} is installed. "
            "Install one of those: on another version, results could be wrong without any error."
        )
    return installed


def installed_trainer() -> Literal["easyr1", "verl"] | None:
    """Which GRPO trainer `import verl` gives, if any. EasyR1 and upstream verl share that import name."""
    package = find_spec("verl")
    if package is None or package.origin is None:
        return None
    only_in_easyr1 = Path(package.origin).parent / "trainer" / "data_loader.py"
    return "easyr1" if only_in_easyr1.exists() else "verl"
