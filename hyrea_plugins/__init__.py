"""HyRea: reason partly in hidden states, partly in words.

The start-up hook imports this package in every interpreter, so the public names load on first use.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .cold_start.steps import split_steps
    from .latent_forward.rounds import latent_hidden_states
    from .method.markers import add_markers
    from .method.spec import Spec
    from .reward.grader import is_correct

__all__ = ["Spec", "add_markers", "is_correct", "latent_hidden_states", "split_steps"]

_HOMES = {
    "Spec": "method.spec",
    "add_markers": "method.markers",
    "is_correct": "reward.grader",
    "latent_hidden_states": "latent_forward.rounds",
    "split_steps": "cold_start.steps",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    from .hook import install

    install()  # `pip install --target` and PYTHONPATH do not run .pth files
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
