"""verl's vLLM server, which here also returns each request's latent vectors as soon as that request ends."""

from __future__ import annotations

import asyncio
import uuid
from typing import TYPE_CHECKING, Any

import ray
from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer, vLLMReplica

from hyrea_plugins.method.replay import RecordedLatents
from hyrea_plugins.method.spec import require_spec
from hyrea_plugins.vllm_plugin import recorder

from .agent_loop import LATENTS_KEY

if TYPE_CHECKING:
    from argparse import Namespace

    from verl.workers.rollout.replica import TokenOutput

_HEALTH_CHECK_SECONDS = 5


class HyReaServer(vLLMHttpServer):
    async def run_server(self, args: Namespace) -> None:
        await super().run_server(args)
        await self.engine.collective_rpc(recorder.START_RECORDING)

    async def generate(
        self, prompt_ids: list[int], sampling_params: dict[str, Any], *args: Any, **kwargs: Any
    ) -> TokenOutput:
        name = uuid.uuid4().hex
        tagged_params = {**sampling_params, "extra_args": recorder.request_tag(name)}
        output = await super().generate(prompt_ids, tagged_params, *args, **kwargs)
        recording = await self._take_recording(name)
        model_config = self.engine.model_config
        latent_id = require_spec(model_config.hf_config).latent_id
        vectors = recorder.unpack_latents(recording, len(prompt_ids), output.token_ids, latent_id, model_config)
        output.extra_fields[LATENTS_KEY] = RecordedLatents.of([*prompt_ids, *output.token_ids], vectors)
        return output

    async def _take_recording(self, name: str) -> recorder.Recording:
        call = asyncio.ensure_future(self.engine.collective_rpc(recorder.TAKE_LATENTS, args=([name],)))
        while not call.done():  # vLLM never answers a call that was under way when its engine died
            if self.engine.errored:
                raise self.engine.dead_error
            await asyncio.wait([call], timeout=_HEALTH_CHECK_SECONDS)
        recordings_by_worker = call.result()
        (recording,) = recordings_by_worker[0]
        return recording


class HyReaReplica(vLLMReplica):
    """Launches `HyReaServer` in place of verl's server."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.server_class = ray.remote(HyReaServer)
