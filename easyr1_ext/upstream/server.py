"""verl's vLLM server, returning each request's latent vectors as soon as that request ends."""

import asyncio
import uuid
from typing import Any

import ray
from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer, vLLMReplica

from hyrea_plugins.method.replay import RecordedLatents
from hyrea_plugins.method.spec import require_spec
from hyrea_plugins.vllm_plugin import recorder

from .agent_loop import LATENTS, SPEC


class HyReaServer(vLLMHttpServer):
    async def run_server(self, args: Any) -> None:
        await super().run_server(args)
        await self.engine.collective_rpc(recorder.START_RECORDING)

    async def generate(self, prompt_ids: list[int], sampling_params: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        name = uuid.uuid4().hex
        tagged = {**sampling_params, "extra_args": recorder.request_tag(name)}
        output = await super().generate(prompt_ids, tagged, *args, **kwargs)
        taking = asyncio.ensure_future(self.engine.collective_rpc(recorder.TAKE_LATENTS, args=([name],)))
        while not taking.done():  # vLLM never answers a call that was under way when its engine died
            if self.engine.errored:
                raise self.engine.dead_error
            await asyncio.wait([taking], timeout=5)
        (recording,), *_ = taking.result()
        model = self.engine.model_config
        spec = output.extra_fields[SPEC] = require_spec(model.hf_config)
        vectors = recorder.unpack_latents(recording, len(prompt_ids), output.token_ids, spec.latent_id, model)
        output.extra_fields[LATENTS] = RecordedLatents.of([*prompt_ids, *output.token_ids], vectors)
        return output


class HyReaReplica(vLLMReplica):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.server_class = ray.remote(HyReaServer)
