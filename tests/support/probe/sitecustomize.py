"""On PYTHONPATH, lets a test see inside the actor, in whichever process that runs.

Replay stops once the file or folder NO_REPLAY_AFTER exists. Each micro-batch that trains appends its rows, and the
gradient at its last hidden states, to the file GRADIENTS. With ENGINE_DIES set, vLLM's engine is killed when it is
asked for latents.
"""

import contextlib
import os
import pickle
import signal

from hyrea_plugins import hook
from hyrea_plugins.patches.row import Patch


def watched(replay):
    @contextlib.contextmanager
    def watching(model, rows, latents):
        def keep(gradient):
            with open(os.environ["GRADIENTS"], "ab") as file:
                pickle.dump(([row.tolist() for row in rows], gradient), file)

        def watch(module, inputs, hidden):
            if hidden.requires_grad and "GRADIENTS" in os.environ:
                hidden.register_hook(keep)

        is_off = os.path.exists(os.environ.get("NO_REPLAY_AFTER", ""))
        norm = next(module for name, module in model.named_modules() if name.endswith("model.norm"))
        with contextlib.nullcontext() if is_off else replay(model, rows, latents), norm.register_forward_hook(watch):
            yield

    return watching


def dying(take):
    def kill(recorder, names):
        os.kill(os.getppid(), signal.SIGKILL)  # a worker's parent is the engine's core
        os.kill(os.getpid(), signal.SIGKILL)

    return kill if "ENGINE_DIES" in os.environ else take


hook.install()
for target, wrapper in (("method.replay:replay", "watched"), ("vllm_plugin.recorder:Recorder.take", "dying")):
    hook.watch([Patch(f"hyrea_plugins.{target}", f"{__name__}:{wrapper}", reason="For tests.", until="Always needed.")])
