"""On PYTHONPATH, turns replay off in every process once the file or folder NO_REPLAY_AFTER exists."""

import contextlib
import os

from hyrea_plugins import hook, patches


def switchable(replay):
    return lambda *args: contextlib.nullcontext() if os.path.exists(os.environ["NO_REPLAY_AFTER"]) else replay(*args)


patches.PATCHES.append(patches.Patch("test", "hyrea_plugins.replay:replay", f"{__name__}:switchable", "A control."))
hook.install()
