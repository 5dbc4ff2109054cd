"""Checks that each Ray node has this package, before a trainer puts anything on one."""

import functools
from collections.abc import Callable
from typing import Any

from hyrea_plugins.errors import HyReaError

_is_wanted = False


def check_nodes_when_ray_starts() -> None:
    import ray

    global _is_wanted
    _is_wanted = True
    if ray.is_initialized():
        _check_nodes()


def ray_init(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def init(*args: Any, **kwargs: Any) -> Any:
        context = stock(*args, **kwargs)
        if _is_wanted:
            _check_nodes()
        return context

    return init


def _check_nodes() -> None:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def installed() -> str:  # nested, so that Ray sends its code and not its name
        import sys
        from importlib import metadata

        found = next(iter(metadata.distributions(name="hyrea-plugins")), None)
        return f"version {found.version}" if found and "hyrea_plugins.hook" in sys.modules else "none"

    nodes = [node for node in ray.nodes() if node["Alive"] and {"CPU", "GPU"} & set(node["Resources"])]
    task = ray.remote(num_cpus=0)(installed)
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
    answers, own = ray.get([task.options(scheduling_strategy=place).remote() for place in places]), installed()
    pairs = zip(nodes, answers, strict=True)
    if wrong := [f"{node['NodeManagerHostname']} has {answer}" for node, answer in pairs if answer != own]:
        raise HyReaError(
            f"Every Ray worker needs hyrea-plugins, at the driver's {own}, but {', and '.join(wrong)}. Install it "
            "with pip into the workers' Python. PYTHONPATH and `pip --target` skip its start-up hook."
        )
