"""The decoding rule (section 2.3 of the paper), for every engine.

In text, the model samples as usual (equation 2), except that `<latent>` and `<end-latent>` are banned. Once it has
chosen `<start-latent>`, the rest of the span is forced. So the rule needs one number for each row, its `depth`: how
many tokens of an unfinished span the row ends in. With two latents per span:

    last token    So         <start-latent>    <latent>    <latent>        <end-latent>
    depth         0          1                 2           3               0
    next token    sampled    <latent>          <latent>    <end-latent>    sampled

For each token, an engine calls `advance` on the last one, `constrain_` on the logits, and `overrule_` on the sample.
"""

from math import inf

import torch

from .spec import Spec

# What evaluation can feed in place of a latent: a zero vector, or `<latent>`'s own embedding.
ZEROS = "zeros"
PLACEHOLDER = "placeholder"
CONTROLS = (ZEROS, PLACEHOLDER)

CERTAIN = 1e4  # a logit that leaves the other tokens no probability, and that float16 can hold
_OTHER, _START, _LATENT = range(3)  # the types of token that change the depth in different ways
_SPARE_IDS = 1024  # an adapter may add to the vocabulary


class DecodingRule:
    """The rule as look-up tables, so that it takes few operations, and none that waits for the device."""

    def __init__(self, spec: Spec, vocab_size: int, device: torch.device) -> None:
        num_ids = vocab_size + _SPARE_IDS
        self._token_type = torch.full([num_ids], _OTHER, device=device)
        self._token_type[spec.start_id] = _START
        self._token_type[spec.latent_id] = _LATENT
        self._forced_ids = torch.tensor([spec.latent_id, spec.end_id], device=device)

        # Each of these tables has one row for each depth.
        next_depth = []  # after another token, after <start-latent>, after <latent>
        forced_logits = []  # of <latent>, of <end-latent>
        id_range = []  # the lowest and the highest id that may come next
        max_depth = spec.latents_per_span + 1
        for depth in range(max_depth + 1):
            if depth == 0:  # in text, where a prompt's <latent> opens a span even with no <start-latent>
                next_depth.append([0, 1, 2])
                forced_logits.append([-inf, -inf])
                id_range.append([-1, num_ids])
            elif depth < max_depth:  # the span needs another latent
                next_depth.append([0, 1, depth + 1])
                forced_logits.append([CERTAIN, -inf])
                id_range.append([spec.latent_id, spec.latent_id])
            else:  # the span has all its latents
                next_depth.append([0, 1, depth])
                forced_logits.append([-inf, CERTAIN])
                id_range.append([spec.end_id, spec.end_id])
        self._next_depth = torch.tensor(next_depth, device=device)
        self._forced_logits = _by_dtype(forced_logits, device, torch.half, torch.bfloat16, torch.float, torch.double)
        self._id_range = _by_dtype(id_range, device, torch.int32, torch.int64)

    def advance(self, depth: torch.Tensor, token_ids: torch.Tensor) -> torch.Tensor:
        """Returns the depth after one more token. All three tensors are [rows]."""
        token_type = self._token_type.index_select(0, token_ids)
        return self._next_depth[depth, token_type]

    def constrain_(self, logits: torch.Tensor, depth: torch.Tensor) -> torch.Tensor:
        """Applies the rule to `logits`, [rows, vocabulary], in place. A forced token gets log-probability 0."""
        forced_logits = self._forced_logits[logits.dtype].index_select(0, depth)
        return logits.index_copy_(1, self._forced_ids, forced_logits)

    def forced_logits(self, logits: torch.Tensor) -> torch.Tensor:
        """A copy of the two columns that `constrain_` has written, for `restore_`."""
        return logits.index_select(1, self._forced_ids)

    def restore_(self, logits: torch.Tensor, forced_logits: torch.Tensor) -> None:
        """Undoes what sampling settings have done to the rule, for a sampler whose choices cannot be overruled."""
        forced_logits = forced_logits.to(logits.dtype)
        is_forced = forced_logits.amax(1, keepdim=True) > 0
        logits.clamp_(max=torch.where(is_forced, 0.0, inf).to(logits.dtype))
        logits.index_copy_(1, self._forced_ids, forced_logits)

    def overrule_(self, sampled: torch.Tensor, depth: torch.Tensor) -> None:
        """Writes the forced tokens into `sampled`, [rows], since some sampler settings act after `constrain_`."""
        lowest, highest = self._id_range[sampled.dtype].index_select(0, depth).unbind(1)
        sampled.clamp_(lowest, highest)


def _by_dtype(rows: list, device: torch.device, *dtypes: torch.dtype) -> dict[torch.dtype, torch.Tensor]:
    """Makes the table in each dtype that an engine may use, so that no decoding step has to convert it."""
    table = torch.tensor(rows, device=device)
    return {dtype: table.to(dtype) for dtype in dtypes}
