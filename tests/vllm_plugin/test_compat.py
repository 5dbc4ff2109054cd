"""What depends on vLLM's version."""

import importlib.metadata
import subprocess
import sys

import pytest

from hyrea_plugins.vllm_plugin import compat


@pytest.fixture
def release_of(monkeypatch):
    """`installed_release` for a given version, without its cache. A version of None has no package metadata."""

    def release(installed):
        def version(package):
            if installed is None:
                raise importlib.metadata.PackageNotFoundError(package)
            return installed

        monkeypatch.setattr(importlib.metadata, "version", version)
        return compat.installed_release.__wrapped__()

    return release


@pytest.mark.parametrize(
    ("installed", "runners"),
    [
        ("0.11.0", (compat.RUNNER_V1,)),
        ("0.24.0+cu128", (compat.RUNNER_V1, compat.RUNNER_V2)),
        ("0.24.0.post1", (compat.RUNNER_V1, compat.RUNNER_V2)),
        ("0.36.0", (compat.RUNNER_V2,)),
    ],
)
def test_the_version_decides_which_runners_must_exist(release_of, installed, runners):
    assert release_of(installed).runners == runners


@pytest.mark.parametrize("installed", ["0.99.0", "0.110.0", "dev", None])
def test_an_unknown_vllm_is_taken_for_the_newest(release_of, installed):
    assert release_of(installed) == release_of(compat.SUPPORTED_VERSIONS[-1])


def test_the_table_and_compat_load_no_framework():
    code = "import sys, hyrea_plugins.patches.vllm; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "hyrea_plugins.vllm_plugin.compat" in modules
    assert not {"torch", "vllm", "transformers", "hyrea_plugins.utils.frameworks"} & set(modules)


@pytest.mark.parametrize(
    ("needed_length", "context_length", "batch_size", "limits"),
    [
        (4000, 32768, None, (4000, None)),
        (100, 32768, None, (1024, None)),
        (100, 32768, 2000, (2000, 2000)),
        (100, 512, None, (512, 256)),
        (100, 128, None, (128, 128)),
        (100, 512, 600, (512, 512)),
        (100, 512, 8, (512, 8)),
    ],
)
def test_an_engine_is_sized_to_hold_no_more_requests_than_tokens(needed_length, context_length, batch_size, limits):
    assert compat.fit_engine_limits(needed_length, context_length, batch_size) == limits
