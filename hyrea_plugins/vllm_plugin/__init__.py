"""Hidden-state feedback inside vLLM's own batched loop, for any model whose config has a `hyrea` key.

A chunk is the run of tokens that one request computes in one engine step. The scheduler makes each `<latent>` the first
token of its chunk. The model runner then needs only one vector per request, the last hidden state of its previous
chunk, and the KV cache stays a function of token ids alone. That keeps chunked prefill, preemption, prefix caching and
spans in prompts exact.

Read `feedback.py` first, and then `scheduler.py`. `worker.py` connects the feedback to vLLM's model runners,
`drafts.py` explains speculative decoding, and `compat.py` has all that depends on vLLM's version.
"""
