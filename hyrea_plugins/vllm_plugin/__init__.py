"""Hidden-state feedback inside vLLM's own batched loop, for any model whose config has a `hyrea` key.

The scheduler makes each `<latent>` the first token of its chunk. The runner then needs one vector per request, the
last hidden state of its previous chunk, and the KV cache stays a function of token ids alone. That keeps chunked
prefill, preemption, prefix caching and spans in prompts exact.
"""

from typing import Any

from ..method.spec import Spec, find_spec


def engine_spec(vllm_config: Any) -> Spec | None:
    return find_spec(getattr(vllm_config.model_config, "hf_config", None))
