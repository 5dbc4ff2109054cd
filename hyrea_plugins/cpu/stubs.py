"""What stands in for CUDA. Each public function but `returning` takes the original symbol, and returns its stand-in."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from unittest import mock

import torch

if TYPE_CHECKING:
    from accelerate import PartialState
    from transformers import AutoModelForCausalLM, PretrainedConfig, PreTrainedModel
    from vllm.v1.worker.block_table import BlockTable

Function = Callable[..., Any]

_REWIND_OFFSET = 4  # vLLM subtracts this much from a generator's offset
_PADDING_SLOT = -1


def returning(value: object) -> Function:
    """A function that takes any arguments, and returns this value."""
    return lambda *args, **kwargs: value


def _replace_with(stand_in: object) -> Callable[[object], object]:
    """A wrapper for the patch table that ignores the original symbol."""
    return lambda original: stand_in


class _Inert:
    """A stream or an event that does nothing, since on a CPU all work is done when its call returns."""

    device = torch.device("cpu")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Function:
        return returning(True)

    def __enter__(self) -> _Inert:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class _TorchWithoutDevices:
    """Takes the place of `torch` in a module that names a CUDA device or pins memory."""

    device = staticmethod(returning(torch.device("cpu")))

    def __getattr__(self, name: str) -> object:
        return getattr(torch, name)

    def tensor(self, data: object, device: object = None, pin_memory: bool = False, **kwargs: Any) -> torch.Tensor:
        return torch.tensor(data, **kwargs)


def _set_cpu_device(state: PartialState) -> None:
    state.device = torch.device("cpu")


inert = _replace_with(_Inert)
torch_without_devices = _replace_with(_TorchWithoutDevices())
set_cpu_device = _replace_with(_set_cpu_device)
returns_zero = _replace_with(returning(0))
returns_cpu = _replace_with(returning("cpu"))
returns_same_tensor = _replace_with(lambda tensor, *args, **kwargs: tensor)
memory_info = _replace_with(returning((1, 1)))  # free and total bytes
device_properties = _replace_with(returning(SimpleNamespace(multi_processor_count=1)))


def generator_class(base: Any) -> type:
    class Generator(base):
        """vLLM rewinds a seeded generator after each chunk of a prefill, by an offset that only CUDA's have."""

        get_offset = staticmethod(returning(_REWIND_OFFSET))
        set_offset = staticmethod(returning(None))

    return Generator


def cpu_rng_state(original: Function) -> Function:
    """`torch.get_rng_state` for `torch.cuda.get_rng_state`, and likewise for setting it."""
    return getattr(torch, original.__name__)


def cpu_device_mesh(original: Function) -> Function:
    return lambda device_type, *args, **kwargs: original("cpu", *args, **kwargs)


def cpu_init_fn(original: Function) -> Function:
    return lambda model, device: original(model, "cpu")


def copy_optimizer_states(original: Function) -> Function:
    """Makes FSDP's gathered optimizer states copies, and not views of a buffer that it is about to reuse."""

    def unflatten(param_info: object, states: dict[str, dict[str, Any]], name: str, *args: Any, **kwargs: Any) -> None:
        original(param_info, states, name, *args, **kwargs)
        for state in states.values():
            if name in state:
                state[name] = state[name].clone()

    return unflatten


def copying_to_cpu(original: Function) -> Function:
    """Makes `Tensor.cpu` return a copy while the function runs, as it does for a tensor on a GPU."""
    return mock.patch.object(torch.Tensor, "cpu", torch.Tensor.clone)(original)


def sdpa_auto_model(original: type[AutoModelForCausalLM]) -> SimpleNamespace:
    """Loads models with SDPA, where EasyR1 always asks for flash attention.

    SDPA too tells the rows of a packed batch apart, by their positions.
    """

    def from_pretrained(path: str, **kwargs: Any) -> PreTrainedModel:
        kwargs.update(attn_implementation="sdpa", device_map="cpu")
        return original.from_pretrained(path, **kwargs)

    def from_config(config: PretrainedConfig, **kwargs: Any) -> PreTrainedModel:
        kwargs.update(attn_implementation="sdpa")
        return original.from_config(config, **kwargs)

    return SimpleNamespace(from_pretrained=from_pretrained, from_config=from_config)


def with_padding_helpers(original: Function) -> Function:
    """Wraps the `__init__` of EasyR1's actor, to give its module the three helpers that it takes from flash-attn."""

    @functools.wraps(original)
    def __init__(*args: Any, **kwargs: Any) -> None:
        module = sys.modules[original.__module__]
        vars(module).update(unpad_input=_unpad_input, pad_input=_pad_input, index_first_axis=torch.Tensor.__getitem__)
        original(*args, **kwargs)

    return __init__


def _unpad_input(values: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    indices = mask.flatten().nonzero()[:, 0]
    return values.flatten(0, 1)[indices], indices


def _pad_input(hidden_states: torch.Tensor, indices: torch.Tensor, batch: int, seqlen: int) -> torch.Tensor:
    padded = hidden_states.new_zeros(batch * seqlen, *hidden_states.shape[1:])
    return padded.index_copy(0, indices, hidden_states).unflatten(0, (batch, seqlen))


def _compute_slot_mapping(
    block_table: BlockTable, num_reqs: int, query_start_loc: torch.Tensor, positions: torch.Tensor
) -> None:
    """Finds each token's slot in vLLM's KV cache, in plain torch."""
    chunk_lengths = query_start_loc[: num_reqs + 1].diff().long()
    request_of_token = torch.repeat_interleave(chunk_lengths)
    num_tokens = len(request_of_token)
    positions = positions[:num_tokens]
    block_size = block_table.block_size
    blocks = block_table.block_table.gpu[request_of_token, positions // block_size]
    slots = block_table.slot_mapping.gpu
    slots.fill_(_PADDING_SLOT)
    slots[:num_tokens] = blocks * block_size + positions % block_size


slot_mapping = _replace_with(_compute_slot_mapping)
