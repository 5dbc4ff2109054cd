"""What HyRea changes in vLLM, and relies on there. `vllm_plugin/compat.py` says what the installed version must have.

An engine's front end checks `ENGINE_ROWS`, and each worker checks its model runner's part of `RUNNER_ROWS` before the
model loads. `SERVER_ROWS` are for the HTTP server, and are applied and checked only once a process has configured an
engine with a HyRea checkpoint. `hyrea doctor` checks them all.
"""

from ..vllm_plugin.compat import RUNNER_V1, RUNNER_V2, installed_release
from .row import Override, Patch, PrivateUse, Row

_RELEASE = installed_release()
_PLUGIN = "hyrea_plugins.vllm_plugin"

_SCHEDULER = "vllm.v1.core.sched.scheduler:Scheduler"
_SCHEDULER_OUTPUT = "vllm.v1.core.sched.output:SchedulerOutput"
_CACHE_MANAGER = "vllm.v1.core.kv_cache_manager:KVCacheManager"
_REQUEST = "vllm.v1.request:Request"
_GRAMMAR_MANAGER = "vllm.v1.structured_output:StructuredOutputManager"
_GRAMMAR = "vllm.v1.structured_output.backend_types:StructuredOutputGrammar"
_RUNNER_V1 = f"{RUNNER_V1}:GPUModelRunner"
_RUNNER_V2 = f"{RUNNER_V2}:GPUModelRunner"
_PROMPT_SCORER = "vllm.v1.worker.gpu.sample.prompt_logprob:PromptLogprobsWorker"
_SPECULATOR = "vllm.v1.worker.gpu.spec_decode.speculator:BaseSpeculator"
_VERIFIER = "vllm.v1.worker.gpu.spec_decode.rejection_sampler:RejectionSampler"
_MODEL_STATE = "vllm.v1.worker.gpu.model_states.default:DefaultModelState"

_UNTIL_CHUNK_API = "vLLM has a public way to say where a request's chunks and prefix-cache hits may end."
_UNTIL_FEEDBACK_API = "vLLM has a public way to feed a request's last hidden state back as its next input."
_UNTIL_SAMPLER_API = "vLLM lets a logits processor act before raw log-probabilities are taken, and force a token."
_UNTIL_GRAMMAR_API = "vLLM lets a plugin name tokens that grammars ignore, and ban tokens where a grammar applies."
_UNTIL_PARSERS_HIDE = "vLLM's parsers drop the special tokens that are not their own, unless the user asked for them."
_UNTIL_DRAFT_API = "vLLM lets a plugin edit drafts, and the logits that verify them."

_TRACKS_REQUESTS = "Finished requests would keep their slots, and tagged ones would not be recorded."
_KEEPS_HIDDEN_STATES = "No hidden state would be kept, so a <latent> would be fed zeros."
_FEEDS_LATENTS = "The model would get token ids, and so <latent>'s static embedding."
_SCORES_PROMPTS = "The log-probabilities of a prompt's tokens would ignore the decoding rule."
_MENDS_DRAFTS = "A <latent> in a draft would be fed its static embedding."
_VERIFIES_DRAFTS = "Drafts would be verified without the decoding rule."
_CAPTURES_EMBEDDINGS = "Compiled and captured graphs would take token ids, where real steps pass embeddings."


def _private_uses(owner: str, attributes: list[str], reason: str, until: str) -> list[Row]:
    return [PrivateUse(f"{owner}.{attribute}", reason=reason, until=until) for attribute in attributes]


def _sampler_rows(sampler: str) -> list[Row]:
    return [
        Override(
            f"{sampler}.__call__",
            reason="Markers could be sampled out of place, and log-probabilities would ignore the decoding rule.",
            until=_UNTIL_SAMPLER_API,
        ),
        Override(
            f"{sampler}.sample",
            reason="A request's penalties, bans or biases could displace a forced token.",
            until=_UNTIL_SAMPLER_API,
        ),
    ]


_START_UP_ROWS: list[Row] = [
    Patch(
        "vllm.config:VllmConfig.__post_init__",
        wrapper=f"{_PLUGIN}.checks:config_post_init",
        reason="Features that cannot be exact would be accepted, and our compiled graphs mixed up with stock ones.",
        until="vLLM lets a plugin check and amend an engine's config, on any platform.",
    ),
    Patch(
        f"{_RELEASE.input_processor}.process_inputs",
        wrapper=f"{_PLUGIN}.checks:process_inputs",
        reason="A request that cannot be decoded would reach the engine.",
        until="vLLM lets a plugin check a request's prompt together with its sampling parameters, on any platform.",
    ),
    Patch(
        f"{_RELEASE.worker_wrapper}.init_device",
        wrapper=f"{_PLUGIN}.worker:init_device",
        reason="The model runner would get no hidden-state feedback.",
        until=_UNTIL_FEEDBACK_API,
    ),
]

_SCHEDULER_ROWS: list[Row] = [
    Patch(
        f"{_SCHEDULER}.__init__",
        wrapper=f"{_PLUGIN}.scheduler:scheduler_init",
        reason="The scheduler would get none of the overrides that make a <latent> the first token of its chunk.",
        until=_UNTIL_CHUNK_API,
    ),
    Override(
        f"{_CACHE_MANAGER}.allocate_slots",
        reason="A <latent> in the middle of a chunk would be fed its static embedding.",
        until=_UNTIL_CHUNK_API,
    ),
    Override(
        f"{_SCHEDULER}._update_after_schedule",
        reason="The runner would compute the tokens that were cut off a chunk.",
        until=_UNTIL_CHUNK_API,
    ),
    Override(
        f"{_REQUEST}.num_tokens_with_spec",
        reason="A prompt of many spans would use up each step's token budget, and starve other requests.",
        until=_UNTIL_CHUNK_API,
    ),
    Override(
        f"{_CACHE_MANAGER}.get_computed_blocks",
        reason="The search of the prefix cache would not know its request, and so where the latents are.",
        until=_UNTIL_CHUNK_API,
    ),
    Override(
        "vllm.v1.core.kv_cache_coordinator:KVCacheCoordinator.find_longest_cache_hit",
        reason="After a hit that ends just before a <latent>, that token would be fed another request's hidden state.",
        until=_UNTIL_CHUNK_API,
    ),
    PrivateUse(f"{_SCHEDULER}.kv_cache_manager", reason="Two of our overrides are set on it.", until=_UNTIL_CHUNK_API),
    PrivateUse(f"{_CACHE_MANAGER}.coordinator", reason="One of our overrides is set on it.", until=_UNTIL_CHUNK_API),
    *_private_uses(
        _REQUEST,
        ["all_token_ids", "num_computed_tokens"],
        reason="These say where a chunk starts, and where its next <latent> is.",
        until=_UNTIL_CHUNK_API,
    ),
    *_private_uses(
        _SCHEDULER_OUTPUT,
        ["num_scheduled_tokens", "total_num_scheduled_tokens"],
        reason="We take the tokens that were cut off a chunk out of these counts.",
        until=_UNTIL_CHUNK_API,
    ),
    *_private_uses(
        _SCHEDULER_OUTPUT,
        ["finished_req_ids", "scheduled_new_reqs"],
        reason="These tell a worker when to free a request's slot, and which requests to record.",
        until=_UNTIL_FEEDBACK_API,
    ),
]

_GRAMMAR_ROWS: list[Row] = [
    Override(
        f"{_GRAMMAR_MANAGER}.{_RELEASE.create_grammar_method}",
        reason="Grammars would stay stock, and take markers for text.",
        until=_UNTIL_GRAMMAR_API,
    ),
    Override(f"{_GRAMMAR}.fill_bitmask", reason="A span could open inside a string.", until=_UNTIL_GRAMMAR_API),
    *(
        Override(f"{_GRAMMAR}.{method}", reason="The grammar would count markers as text.", until=_UNTIL_GRAMMAR_API)
        for method in ("accept_tokens", "rollback", "validate_tokens")
    ),
    PrivateUse(
        f"{_SCHEDULER}.structured_output_manager", reason="One of our overrides is set on it.", until=_UNTIL_GRAMMAR_API
    ),
    PrivateUse(
        f"{_GRAMMAR_MANAGER}.tokenizer", reason="It names the token that ends a text.", until=_UNTIL_GRAMMAR_API
    ),
]

_RUNNER_V1_ROWS: list[Row] = [
    Override(f"{_RUNNER_V1}._update_states", reason=_TRACKS_REQUESTS, until=_UNTIL_FEEDBACK_API),
    Override(f"{_RUNNER_V1}._preprocess", reason=_FEEDS_LATENTS, until=_UNTIL_FEEDBACK_API),
    Override(f"{_RUNNER_V1}._bookkeeping_sync", reason=_KEEPS_HIDDEN_STATES, until=_UNTIL_FEEDBACK_API),
    Override(f"{_RUNNER_V1}._dummy_run", reason=_CAPTURES_EMBEDDINGS, until=_UNTIL_FEEDBACK_API),
    Override(f"{_RUNNER_V1}.enable_prompt_embeds", reason=_CAPTURES_EMBEDDINGS, until=_UNTIL_FEEDBACK_API),
    Override(f"{_RUNNER_V1}._get_prompt_logprobs_dict", reason=_SCORES_PROMPTS, until=_UNTIL_SAMPLER_API),
    Override(f"{_RUNNER_V1}.sampler", reason="Its class is swapped, to force spans.", until=_UNTIL_SAMPLER_API),
    *_sampler_rows("vllm.v1.sample.sampler:Sampler"),
    *_private_uses(
        _RUNNER_V1,
        ["model", "inputs_embeds"],
        reason="We look up the live model's embeddings, and write them to the buffer that graphs are captured with.",
        until=_UNTIL_FEEDBACK_API,
    ),
    *_private_uses(
        _RUNNER_V1,
        ["input_batch", "query_start_loc"],
        reason="These say which request each of a step's tokens belongs to.",
        until=_UNTIL_FEEDBACK_API,
    ),
    PrivateUse(
        "vllm.v1.worker.gpu_input_batch:InputBatch.req_ids",
        reason="It gives the order of a step's requests.",
        until=_UNTIL_FEEDBACK_API,
    ),
    PrivateUse(
        "vllm.v1.outputs:SamplerOutput.sampled_token_ids",
        reason="It tells the recorder which hidden states become latents.",
        until=_UNTIL_FEEDBACK_API,
    ),
]

_RUNNER_V2_ROWS: list[Row] = [
    Override(
        f"{_RUNNER_V2}.load_model",
        reason="The model state and the sampler, which it creates, would stay stock.",
        until=_UNTIL_FEEDBACK_API,
    ),
    Override(f"{_RUNNER_V2}.finish_requests", reason=_TRACKS_REQUESTS, until=_UNTIL_FEEDBACK_API),
    Override(
        f"{_RUNNER_V2}.prepare_inputs",
        reason="A real step would be taken for a dummy run, and its embeddings never written.",
        until=_UNTIL_FEEDBACK_API,
    ),
    Override(f"{_RUNNER_V2}.sample", reason=_KEEPS_HIDDEN_STATES, until=_UNTIL_FEEDBACK_API),
    Override(f"{_RUNNER_V2}.model_state", reason="Its class is swapped, to feed latents.", until=_UNTIL_FEEDBACK_API),
    Override(f"{_MODEL_STATE}.prepare_inputs", reason=_FEEDS_LATENTS, until=_UNTIL_FEEDBACK_API),
    Override(f"{_MODEL_STATE}.prepare_dummy_inputs", reason=_CAPTURES_EMBEDDINGS, until=_UNTIL_FEEDBACK_API),
    PrivateUse(f"{_RUNNER_V2}.prompt_logprobs_worker", reason="Our overrides are set on it.", until=_UNTIL_SAMPLER_API),
    *(
        Override(f"{_PROMPT_SCORER}.{method}", reason=_SCORES_PROMPTS, until=_UNTIL_SAMPLER_API)
        for method in _RELEASE.prompt_scoring_methods
    ),
    Override(f"{_RUNNER_V2}.sampler", reason="Its class is swapped, to force spans.", until=_UNTIL_SAMPLER_API),
    *_sampler_rows("vllm.v1.worker.gpu.sample.sampler:Sampler"),
    *_private_uses(
        _RUNNER_V2,
        ["model", "max_num_tokens"],
        reason="We look up the live model's embeddings, and write them to a buffer that holds the largest step.",
        until=_UNTIL_FEEDBACK_API,
    ),
    *_private_uses(
        "vllm.v1.worker.gpu.input_batch:InputBatch",
        ["req_ids", "query_start_loc", "input_ids", "positions", "num_tokens", "num_tokens_after_padding"],
        reason="These give a step's tokens, and say which request each belongs to.",
        until=_UNTIL_FEEDBACK_API,
    ),
    PrivateUse(
        "vllm.v1.worker.gpu.sample.output:SamplerOutput.sampled_token_ids",
        reason="It tells the recorder which hidden states become latents.",
        until=_UNTIL_FEEDBACK_API,
    ),
]

_DRAFT_ROWS: dict[str, list[Row]] = {
    RUNNER_V1: [
        Override(f"{_SCHEDULER}.update_draft_token_ids", reason=_MENDS_DRAFTS, until=_UNTIL_DRAFT_API),
        Override(f"{_RUNNER_V1}._sample", reason=_VERIFIES_DRAFTS, until=_UNTIL_DRAFT_API),
        PrivateUse(f"{_SCHEDULER}.requests", reason="It has the request of each draft.", until=_UNTIL_DRAFT_API),
        *_private_uses(
            _REQUEST,
            ["num_tokens", "num_output_tokens"],
            reason="These say whether a request is still reading its prompt.",
            until=_UNTIL_DRAFT_API,
        ),
        *_private_uses(
            "vllm.v1.spec_decode.metadata:SpecDecodeMetadata",
            ["logits_indices", "cu_num_draft_tokens"],
            reason="These say which of a step's tokens are drafts.",
            until=_UNTIL_DRAFT_API,
        ),
    ],
    RUNNER_V2: [
        Override(f"{_SPECULATOR}.propose", reason=_MENDS_DRAFTS, until=_UNTIL_DRAFT_API),
        Override(f"{_VERIFIER}.__call__", reason=_VERIFIES_DRAFTS, until=_UNTIL_DRAFT_API),
        Override(
            "vllm.v1.worker.gpu.sample.sampler:Sampler.apply_sampling_params",
            reason="In a step with drafts, a request's penalties, bans or biases could displace a forced token.",
            until=_UNTIL_DRAFT_API,
        ),
        PrivateUse(f"{_VERIFIER}.sampler", reason="One of our overrides is set on it.", until=_UNTIL_DRAFT_API),
        *_private_uses(
            _RUNNER_V2,
            ["speculator", "rejection_sampler"],
            reason="Our overrides are set on them.",
            until=_UNTIL_DRAFT_API,
        ),
        *_private_uses(
            "vllm.v1.worker.gpu.input_batch:InputBatch",
            ["logits_indices", "num_draft_tokens"],
            reason="These say which of a step's tokens are drafts.",
            until=_UNTIL_DRAFT_API,
        ),
    ],
}

SERVER_ROWS: list[Row] = [
    Patch(
        _RELEASE.preprocess_chat,
        wrapper=f"{_PLUGIN}.server:preprocess_chat",
        reason="A parser turns skip_special_tokens off, and nothing later can tell that the user did not.",
        until=_UNTIL_PARSERS_HIDE,
    ),
    Patch(
        f"{_RELEASE.completion_server}.create_completion",
        wrapper=f"{_PLUGIN}.server:create_completion",
        reason="Beam search could return malformed spans, and a ban by bad_words could be ignored.",
        until="Every supported vLLM takes bad_words on /v1/completions, and keeps each token with its own beam.",
    ),
    Patch(
        "vllm.v1.engine.detokenizer:IncrementalDetokenizer.from_new_request",
        wrapper=f"{_PLUGIN}.server:new_detokenizer",
        reason="The detokenizer of a request with a parser would stay stock.",
        until=_UNTIL_PARSERS_HIDE,
    ),
    Override(
        "vllm.v1.engine.detokenizer:BaseIncrementalDetokenizer.decode_next",
        reason="With a parser, markers would reach the user's text.",
        until=_UNTIL_PARSERS_HIDE,
    ),
]

ENGINE_ROWS = _START_UP_ROWS + _SCHEDULER_ROWS + _GRAMMAR_ROWS
RUNNER_ROWS = {
    RUNNER_V1: _RUNNER_V1_ROWS + _DRAFT_ROWS[RUNNER_V1],
    RUNNER_V2: _RUNNER_V2_ROWS + _DRAFT_ROWS[RUNNER_V2],
}
ROWS = ENGINE_ROWS + [row for runner in _RELEASE.runners for row in RUNNER_ROWS[runner]]
