"""What the latent forward relies on in torch."""

from .row import PrivateUse, Row

ROWS: list[Row] = [
    PrivateUse(
        "torch:ops.aten._flash_attention_forward",
        reason="It attends over packed rows that have more keys than queries, in one call. It is tested before use.",
        until="Every supported torch has a public variable-length attention with that causal mask.",
    ),
    *(
        PrivateUse(
            f"torch.nn:Module.{name}",
            reason="The rounds must call a module that has hooks, and a frozen copy must have none.",
            until="torch has a public way to list a module's hooks, and to copy it without them.",
        )
        for name in ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    ),
    *(
        PrivateUse(
            f"torch.nn:Module.{name}",
            reason="A frozen copy gets whole weights in place of the sharded ones.",
            until="The sharding libraries can lend whole weights without a call of the module.",
        )
        for name in ("_modules", "_parameters")
    ),
]
