"""Keeps Ray and torch.distributed on this machine, and makes torch.distributed use gloo."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .environment import ranks

if TYPE_CHECKING:
    import torch
    from torch.distributed import ProcessGroup, ReduceOp, Store, Work

# The trainers reserve CPUs for actors that mostly sleep, and would wait forever for them on a small machine.
_RAY_CPUS_PER_RANK = 16
_RAY_OBJECT_STORE_BYTES = 1 << 30


def ray_init(original: Callable[..., object]) -> Callable[..., object]:
    """Makes `ray.init` start a local instance that claims one GPU for each rank."""

    @functools.wraps(original)
    def init(*args: Any, **kwargs: Any) -> object:
        # Ray wants a name for each GPU. These are negative, so CUDA finds no device under them.
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(str(-1 - rank) for rank in range(ranks()))
        kwargs.update(
            address="local",
            include_dashboard=False,
            num_cpus=_RAY_CPUS_PER_RANK * ranks(),
            num_gpus=ranks(),
            object_store_memory=_RAY_OBJECT_STORE_BYTES,
        )
        return original(**kwargs)

    return init


def unknown_cloud(original: object) -> Callable[[], str]:
    """Tells Ray that the cloud provider is unknown, with no request to any address."""
    return lambda: "unknown"


def init_process_group(original: Callable[..., None]) -> Callable[..., None]:
    """Makes each process group use gloo, and meet without opening a port."""

    @functools.wraps(original)
    def with_gloo(backend: str | None = None, init_method: str | None = None, **kwargs: Any) -> None:
        kwargs.pop("device_id", None)
        # torchrun has opened a store of its own, and only that joins the ranks of several launchers.
        has_store = kwargs.get("store") is not None or os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        if not has_store:
            for name in ("rank", "world_size"):
                if kwargs.get(name, -1) < 0:
                    kwargs[name] = int(os.environ[name.upper()])
            kwargs["store"] = _portless_store(kwargs["world_size"], init_method or "")
            init_method = None
        original("gloo", init_method, **kwargs)

    return with_gloo


def _portless_store(world_size: int, init_method: str) -> Store:
    import torch.distributed as dist

    if world_size == 1:
        return dist.HashStore()
    port = init_method.rpartition(":")[2] if "tcp:" in init_method else os.environ["MASTER_PORT"]
    # The ranks share a parent, whose id keeps this run apart from a killed one that had the same port.
    path = os.path.join(tempfile.gettempdir(), f"hyrea-store-{os.getppid()}-{port}")
    return dist.FileStore(path, world_size)


def reduce_scatter(original: Callable[..., Work | None]) -> Callable[..., Work | None]:
    """Makes `reduce_scatter_tensor` compute a mean as the sum of divided inputs."""

    @functools.wraps(original)
    def with_mean_as_sum(
        output: torch.Tensor,
        input: torch.Tensor,
        op: ReduceOp | ReduceOp.RedOpType | None = None,
        group: ProcessGroup | None = None,
        async_op: bool = False,
    ) -> Work | None:
        import torch.distributed as dist

        if op is None:
            op = dist.ReduceOp.SUM
        elif op == dist.ReduceOp.AVG:
            input = input / dist.get_world_size(group)
            op = dist.ReduceOp.SUM
        return original(output, input, op, group, async_op)

    return with_mean_as_sum
