"""The framework versions whose seams have been tested."""

from importlib.metadata import version

from .errors import HyReaError

SUPPORTED = {"llamafactory": ("0.9.5",), "verl": ("0.9.1",), "vllm": ("0.11.0", "0.24.0", "0.36.0")}


def check_version(package: str) -> str:
    """Returns the installed version, without a build's label such as `+cu128`."""
    installed = version(package).partition("+")[0].partition(".post")[0]
    if installed not in SUPPORTED[package]:
        raise HyReaError(
            f"HyRea supports {package} {' or '.join(SUPPORTED[package])}, but {installed} is installed. "
            "Install one of those: on another version, results could be wrong without any error."
        )
    return installed
