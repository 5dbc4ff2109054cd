"""Checks that each Ray node has this package, before a trainer puts anything on one."""

import functools
from collections.abc import Callable
from typing import Any

from hyrea_plugins.errors import HyReaError

_is_hyrea_job = False


def check_nodes_when_ray_starts() -> None:
    """Asks for the check, which a stock job never does. If Ray is running already, it takes place now."""
    import ray

    global _is_hyrea_job
    _is_hyrea_job = True
    if ray.is_initialized():
        _check_nodes()


def ray_init(original: Callable[..., object]) -> Callable[..., object]:
    """Wraps `ray.init`, to check the nodes as soon as they can be reached."""

    @functools.wraps(original)
    def init(*args: Any, **kwargs: Any) -> object:
        context = original(*args, **kwargs)
        if _is_hyrea_job:
            _check_nodes()
        return context

    return init


def _check_nodes() -> None:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def installed_version() -> str:  # nested, so that Ray sends its code and not its name
        import sys
        from importlib import metadata

        distribution = next(iter(metadata.distributions(name="hyrea-plugins")), None)
        if distribution is None or "hyrea_plugins.hook" not in sys.modules:
            return "none"
        return f"version {distribution.version}"

    nodes = [node for node in ray.nodes() if node["Alive"] and {"CPU", "GPU"} & set(node["Resources"])]
    task = ray.remote(num_cpus=0)(installed_version)
    placements = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    node_versions = ray.get([task.options(scheduling_strategy=placement).remote() for placement in placements])
    driver_version = installed_version()
    mismatches = [
        f"{node['NodeManagerHostname']} has {version}"
        for node, version in zip(nodes, node_versions, strict=True)
        if version != driver_version
    ]
    if mismatches:
        raise HyReaError(
            f"Every Ray worker needs hyrea-plugins, at the driver's {driver_version}, but {', and '.join(mismatches)}. "
            "Install it with pip into the workers' Python. PYTHONPATH and `pip --target` skip its start-up hook."
        )
