"""`Feedback` and its recorder, with no engine."""

from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hyrea_plugins.method.spec import Spec
from hyrea_plugins.vllm_plugin import recorder
from hyrea_plugins.vllm_plugin.feedback import Feedback
from hyrea_plugins.vllm_plugin.sampler import last_sampled

HIDDEN_SIZE = 8
VOCAB_SIZE = 20


class OperationCounter(TorchDispatchMode):
    """Counts the tensor operations that are not views."""

    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not operator.is_view:
            self.count += 1
        return operator(*args, **(kwargs or {}))


def meta_feedback():
    model = SimpleNamespace(
        get_hidden_size=lambda: HIDDEN_SIZE, get_vocab_size=lambda: VOCAB_SIZE, dtype=torch.bfloat16
    )
    scheduler = SimpleNamespace(max_num_seqs=4, max_num_batched_tokens=16)
    config = SimpleNamespace(model_config=model, scheduler_config=scheduler)
    return Feedback(Spec(1, 2, 3, 2), config, torch.device("meta"))


def run_step(feedback, num_tokens):
    """Runs one step of two requests, and returns how many operations it took."""
    input_ids = torch.empty(num_tokens, dtype=torch.int32, device="meta")
    positions = torch.empty_like(input_ids)
    chunk_starts = torch.empty(3, dtype=torch.int32, device="meta")
    sampled = torch.empty(2, 1, dtype=torch.int32, device="meta")
    logits = torch.empty(2, VOCAB_SIZE, dtype=torch.bfloat16, device="meta")
    embeddings = torch.empty(num_tokens, HIDDEN_SIZE, dtype=torch.bfloat16, device="meta")
    inputs_embeds = torch.empty_like(embeddings)
    hidden_states = torch.empty_like(embeddings)
    with OperationCounter() as operations:
        feedback.feed(["a", "b"], chunk_starts, input_ids, embeddings, inputs_embeds)
        feedback.constrain(logits)
        feedback.overrule(sampled[:, 0])
        feedback.keep(hidden_states, positions, last_sampled(sampled))
        feedback.prompt_scorer(None, hidden_states)
    return operations.count


@pytest.mark.parametrize(("is_recording", "limit"), [(False, 12), (True, 20)])
def test_a_decode_step_reads_nothing_back_and_adds_few_operations(is_recording, limit):
    """Tensors on the meta device have no values, so any step that needed one on the host would fail."""
    feedback = meta_feedback()
    if is_recording:
        feedback.recorder.start()
    request = SimpleNamespace(req_id="a", sampling_params=SimpleNamespace(extra_args=recorder.request_tag("a")))
    feedback.track(SimpleNamespace(finished_req_ids=(), scheduled_new_reqs=[request]))

    run_step(feedback, num_tokens=5)  # the prefill
    assert limit - 8 < run_step(feedback, num_tokens=2) <= limit


def test_a_step_with_drafts_reads_nothing_back():
    feedback = meta_feedback()
    tokens, chunk_starts, counts = (torch.empty(size, dtype=torch.int32, device="meta") for size in (6, 3, 2))
    drafts = torch.empty(2, 3, dtype=torch.long, device="meta")
    logits = torch.empty(6, VOCAB_SIZE, device="meta")
    vectors = torch.empty(6, HIDDEN_SIZE, dtype=torch.bfloat16, device="meta")
    with OperationCounter() as operations:
        feedback.feed(["a", "b"], chunk_starts, tokens, vectors, torch.empty_like(vectors))
        feedback.constrain_drafts(logits, tokens)
        feedback.rule.restore_(logits, feedback.rule.forced_logits(logits))
        feedback.reject(counts)
        feedback.keep(vectors, tokens, last_sampled(drafts))
        feedback.mend_drafts(drafts)
    assert 0 < operations.count <= 70


def test_a_missing_vector_is_an_error():
    with pytest.raises(ValueError, match=r"no vector .* \[1\]"):
        recorder.unpack_latents(([], b""), prompt_length=3, response=[7, 8, 9], latent_id=8, model_config=None)
