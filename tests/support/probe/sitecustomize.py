"""On PYTHONPATH, lets a test see inside the actor, in whichever process that runs. Environment variables control it.

NO_REPLAY_AFTER: replay stops once this file or folder exists.
GRADIENTS: each micro-batch that trains appends its rows, and the gradient at its last hidden states, to this file.
ENGINE_DIES: if set, vLLM's engine is killed when it is asked for latents.
"""

import contextlib
import os
import pickle
import signal

from hyrea_plugins import hook
from hyrea_plugins.patches.row import Patch


def observe_replay(original):
    @contextlib.contextmanager
    def replay(model, rows, latents):
        def save_gradient(gradient):
            with open(os.environ["GRADIENTS"], "ab") as file:
                pickle.dump(([row.tolist() for row in rows], gradient), file)

        def watch_hidden_states(module, inputs, hidden_states):
            if hidden_states.requires_grad and "GRADIENTS" in os.environ:
                hidden_states.register_hook(save_gradient)

        is_replay_off = os.path.exists(os.environ.get("NO_REPLAY_AFTER", ""))
        replaying = contextlib.nullcontext() if is_replay_off else original(model, rows, latents)
        final_norm = next(module for name, module in model.named_modules() if name.endswith("model.norm"))
        with replaying, final_norm.register_forward_hook(watch_hidden_states):
            yield

    return replay


def kill_engine(original):
    def take(recorder, names):
        os.kill(os.getppid(), signal.SIGKILL)  # a worker's parent is the engine's core
        os.kill(os.getpid(), signal.SIGKILL)

    return take if "ENGINE_DIES" in os.environ else original


def probe(target, wrapper):
    return Patch(target, f"{__name__}:{wrapper.__name__}", reason="For tests.", until="Always needed.")


hook.install()
hook.watch(
    [
        probe("hyrea_plugins.method.replay:replay", observe_replay),
        probe("hyrea_plugins.vllm_plugin.recorder:Recorder.take", kill_engine),
    ]
)
