"""Keeps Ray and torch.distributed on this machine, the latter on gloo."""

import functools
import os
import tempfile
from collections.abc import Callable
from typing import Any

from .environment import ranks


def init(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def local_init(*args: Any, **kwargs: Any) -> Any:
        # The trainers reserve CPUs for actors that mostly sleep, and would wait forever for them on a small machine.
        resources = {"num_cpus": 16 * ranks(), "num_gpus": ranks(), "object_store_memory": 1 << 30}
        # Ray wants a name for each GPU, and CUDA finds no device under these.
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(str(-1 - rank) for rank in range(ranks()))
        return stock(**{**kwargs, **resources, "address": "local", "include_dashboard": False})

    return local_init


def no_cloud(_: Any) -> Callable[[], str]:
    return lambda: "unknown"


def init_process_group(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def with_gloo(backend: Any = None, init_method: str | None = None, **kwargs: Any) -> None:
        kwargs.pop("device_id", None)
        # torchrun has opened a store of its own, and only that joins the ranks of several launchers.
        if kwargs.get("store") is None and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
            for name in ("rank", "world_size"):
                if kwargs.get(name, -1) < 0:
                    kwargs[name] = int(os.environ[name.upper()])
            kwargs["store"], init_method = _store(kwargs["world_size"], init_method or ""), None
        stock("gloo", init_method, **kwargs)

    return with_gloo


def _store(world_size: int, init_method: str) -> Any:
    """One that opens no port."""
    import torch.distributed as dist

    if world_size == 1:
        return dist.HashStore()
    port = init_method.rpartition(":")[2] if "tcp:" in init_method else os.environ["MASTER_PORT"]
    # The ranks share a parent, whose id keeps this run apart from a killed one that had the same port.
    return dist.FileStore(os.path.join(tempfile.gettempdir(), f"hyrea-store-{os.getppid()}-{port}"), world_size)


def reduce_scatter(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def summing(output: Any, input: Any, op: Any = None, group: Any = None, async_op: bool = False) -> Any:
        import torch.distributed as dist

        if op is not None and op == dist.ReduceOp.AVG:
            input, op = input / dist.get_world_size(group), None
        return stock(output, input, dist.ReduceOp.SUM if op is None else op, group, async_op)

    return summing
