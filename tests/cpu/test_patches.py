"""The CPU mode's rows of the patch table. Those of the trainers are checked whenever a trainer starts."""

import sys
from importlib.util import find_spec

import pytest

from hyrea_plugins import hook
from hyrea_plugins.cpu.patches import cpu_rows_of
from tests.support import tiny


def test_the_rows_of_the_installed_libraries_hold(tmp_path):
    libraries = [name for name in ("torch", "accelerate", "deepspeed", "ray", "vllm") if find_spec(name)]
    assert all(cpu_rows_of(library) for library in libraries)
    tiny.run([sys.executable, "-c", f"from hyrea_plugins import hook; hook.require(*{libraries})"], tmp_path)


@pytest.mark.skipif(not hook.in_cpu_mode(), reason="needs the CPU mode")
def test_every_method_that_the_cpu_worker_overrides_has_a_row():
    gpu_worker = pytest.importorskip("vllm.v1.worker.gpu_worker")
    from hyrea_plugins.cpu.vllm_worker import CpuWorker

    methods = [name for name, member in vars(CpuWorker).items() if callable(member)]
    overridden = {f"Worker.{name}" for name in methods if hasattr(gpu_worker.Worker, name)}
    assert overridden
    assert overridden <= {row.symbol for row in cpu_rows_of("vllm")}
