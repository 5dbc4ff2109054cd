"""What stands in for CUDA. Each function takes the stock symbol, and returns its replacement."""

import functools
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

Function = Callable[..., Any]


def returning(value: Any) -> Function:
    return lambda *args, **kwargs: value


class _Inert:
    """A stream or an event. On a CPU all work is done when its call returns."""

    device = torch.device("cpu")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Function:
        return returning(True)

    def __enter__(self) -> "_Inert":
        return self

    def __exit__(self, *exception: object) -> None:
        pass


inert = returning(_Inert)
zero = returning(returning(0))
cpu = returning(returning("cpu"))
memory_info = returning(returning((1, 1)))
device_properties = returning(returning(SimpleNamespace(multi_processor_count=1)))
set_device = returning(lambda state: setattr(state, "device", torch.device("cpu")))
same_tensor = returning(lambda tensor, *args, **kwargs: tensor)


def generator(stock: Any) -> type:
    class Generator(stock):
        """vLLM rewinds a seeded generator after each part of a prefill, by an offset that only CUDA's have."""

        get_offset = staticmethod(returning(4))
        set_offset = staticmethod(returning(None))

    return Generator


def cpu_rng(stock: Function) -> Function:
    return getattr(torch, stock.__name__)


def device_mesh(stock: Function) -> Function:
    return lambda _, *args, **kwargs: stock("cpu", *args, **kwargs)


def copy_states(stock: Function) -> Function:
    def unflatten(info: Any, states: dict[str, dict[str, Any]], name: str, *args: Any, **kwargs: Any) -> None:
        stock(info, states, name, *args, **kwargs)
        for state in states.values():
            if name in state:
                state[name] = state[name].clone()

    return unflatten


def copying_to_cpu(stock: Function) -> Function:
    return mock.patch.object(torch.Tensor, "cpu", torch.Tensor.clone)(stock)


def init_fn(stock: Function) -> Function:
    return lambda model, device: stock(model, "cpu")


def auto_model(stock: Any) -> SimpleNamespace:
    """EasyR1 always asks for flash attention. SDPA also finds the rows of a packed batch, from the positions."""
    sdpa = {"attn_implementation": "sdpa"}
    return SimpleNamespace(
        from_pretrained=lambda path, **kwargs: stock.from_pretrained(path, **{**kwargs, **sdpa, "device_map": "cpu"}),
        from_config=lambda config, **kwargs: stock.from_config(config, **{**kwargs, **sdpa}),
    )


class _TorchWithoutDevices:
    device = staticmethod(returning(torch.device("cpu")))

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def tensor(self, data: Any, device: Any = None, pin_memory: bool = False, **kwargs: Any) -> torch.Tensor:
        return torch.tensor(data, **kwargs)


torch_without_devices = returning(_TorchWithoutDevices())


def with_padding_helpers(stock: Function) -> Function:
    def unpad(values: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        indices = mask.flatten().nonzero()[:, 0]
        return values.flatten(0, 1)[indices], indices

    def pad(hidden_states: torch.Tensor, indices: torch.Tensor, batch: int, seqlen: int) -> torch.Tensor:
        padded = hidden_states.new_zeros(batch * seqlen, *hidden_states.shape[1:])
        return padded.index_copy(0, indices, hidden_states).unflatten(0, (batch, seqlen))

    @functools.wraps(stock)
    def __init__(*args: Any, **kwargs: Any) -> None:
        helpers = {"unpad_input": unpad, "pad_input": pad, "index_first_axis": torch.Tensor.__getitem__}
        vars(sys.modules[stock.__module__]).update(helpers)
        stock(*args, **kwargs)

    return __init__


def slot_mapping(stock: Function) -> Function:
    if hasattr(sys.modules[stock.__module__].BlockTable, "commit_slot_mapping"):
        return stock  # vLLM 0.11 does this in NumPy

    def compute(table: Any, num_reqs: int, query_start_loc: torch.Tensor, positions: torch.Tensor) -> None:
        request = torch.repeat_interleave(query_start_loc[: num_reqs + 1].diff().long())
        position, size = positions[: len(request)], table.block_size
        slots = table.slot_mapping.gpu.fill_(-1)
        slots[: len(request)] = table.block_table.gpu[request, position // size] * size + position % size

    return compute
