"""What the first of two passes reads in FSDP 1. These rows are checked only when a recipe uses it."""

from .row import PrivateUse, Row

_FLAT_PARAM = "torch.distributed.fsdp._flat_param"

ROWS: list[Row] = [
    PrivateUse(
        target,
        reason="The first pass gathers each layer's weights itself, from the ranks' shards.",
        until="FSDP 1 is no longer supported. FSDP 2's shards are public DTensors.",
    )
    for target in (
        "torch.distributed.fsdp:FullyShardedDataParallel._handle",
        "torch.distributed.fsdp:FullyShardedDataParallel._fsdp_wrapped_module",
        "torch.distributed.algorithms._checkpoint.checkpoint_wrapper:CheckpointWrapper._checkpoint_wrapped_module",
        f"{_FLAT_PARAM}:FlatParamHandle._get_unflat_views",
        f"{_FLAT_PARAM}:FlatParameter._local_shard",
        f"{_FLAT_PARAM}:FlatParameter._param_infos",
        f"{_FLAT_PARAM}:FlatParameter._unpadded_unsharded_size",
    )
]
