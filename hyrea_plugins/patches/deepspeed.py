"""What the first of two passes reads in ZeRO-3. These rows are checked only when a recipe uses it."""

from .row import PrivateUse, Row

# `Init` is the class that assigns these attributes to each parameter.
ROWS: list[Row] = [
    PrivateUse(
        f"deepspeed.runtime.zero.partition_parameters:Init.{name}",
        reason="The first pass gathers each layer's weights itself, from the ranks' shards.",
        until="DeepSpeed can lend whole weights in the middle of a forward, without changing its own bookkeeping.",
    )
    for name in ("ds_tensor", "ds_shape", "ds_process_group")
]
