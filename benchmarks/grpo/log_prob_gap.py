"""What the bound on the log-probability gap must tell apart: rounding, and an actor that does not replay.

vLLM samples responses. transformers scores them in the same precision, once with replay and once without.
"""

import argparse
import json
import os
from contextlib import nullcontext
from itertools import islice
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from easyr1_ext.audit import log_prob_gaps
from easyr1_ext.easyr1.rollout import RecordingEngine
from hyrea_plugins.method.replay import replay
from hyrea_plugins.method.spec import require_spec
from hyrea_plugins.utils.devices import default_device


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a cold start's output")
    parser.add_argument("problems", type=Path, help="JSONL with a `question` or `problem` column")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--rows", type=int, default=32)
    parser.add_argument("--max-tokens", type=int, default=128)
    options = parser.parse_args()
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_LOGGING_LEVEL="ERROR")
    from vllm import LLM, SamplingParams

    settings = {"logprobs_mode": "processed_logprobs", "gpu_memory_utilization": 0.4}
    llm = RecordingEngine(LLM(options.model, dtype=options.dtype, max_model_len=384 + options.max_tokens, **settings))
    rows = map(json.loads, islice(options.problems.read_text().splitlines(), options.rows))
    chats = [[{"role": "user", "content": row.get("question") or row["problem"]}] for row in rows]
    prompts = llm.get_tokenizer().apply_chat_template(chats, add_generation_prompt=True, return_dict=True)["input_ids"]
    requests = [{"prompt_token_ids": prompt} for prompt in prompts]
    results = llm.generate(requests, SamplingParams(max_tokens=options.max_tokens, seed=0), None, use_tqdm=False)
    responses, (latents, sampled) = [list(each.outputs[0].token_ids) for each in results], llm.pop_extras()

    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
    model.to(default_device())
    ids = pad_sequence(list(map(torch.tensor, responses)), batch_first=True, padding_value=-1)
    for name, is_replayed in (("With replay", True), ("Without", False)):
        scored = []
        for prompt, response, recorded in zip(prompts, responses, latents, strict=True):
            row = torch.tensor([prompt + response], device=model.device)
            with replay(model, row, [recorded]) if is_replayed else nullcontext():
                logits = model(row, logits_to_keep=len(response) + 1).logits[0, :-1]
            scored.append(logits.float().log_softmax(-1).gather(1, row[0, len(prompt) :, None])[:, 0].cpu())
        rollout, actor = (pad_sequence(each, batch_first=True) for each in (list(map(torch.tensor, sampled)), scored))
        everywhere, after = log_prob_gaps(rollout, actor, ids, ids >= 0, require_spec(model.config))
        print(f"{name:12} mean {everywhere.mean():.2g}, after spans {after.mean():.2g}, largest {everywhere.max():.2g}")


if __name__ == "__main__":
    main()
