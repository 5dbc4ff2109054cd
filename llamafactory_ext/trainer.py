"""LLaMA-Factory's SFT trainer, run for one pass over the whole curriculum with HyRea's loss."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from types import MethodType
from typing import Any

import torch
from llamafactory.train.sft.trainer import CustomSeq2SeqTrainer
from transformers import TrainerCallback
from transformers.modeling_outputs import CausalLMOutput

from hyrea_plugins.cold_start import switch_rate as switching
from hyrea_plugins.cold_start.curriculum import ColdStartOptions
from hyrea_plugins.cold_start.dataset import CurriculumDataset, ScoredRows, collate_items, last_stage, logger
from hyrea_plugins.cold_start.losses import cold_start_loss
from hyrea_plugins.cold_start.metrics import Tally
from hyrea_plugins.latent_forward.two_pass import TwoPass
from hyrea_plugins.method.spec import Spec, require_spec
from hyrea_plugins.utils.devices import total_bytes

from .checkpoints import begin_checkpoint
from .checks import Recipe, shards_weights, two_pass_obstacle, zero_stage
from .preparation import Prepared

Batch = dict[str, torch.Tensor]

GRADIENT_SHARE = 0.25  # of a device's memory: under ZeRO-2, a larger whole gradient is never held
SWITCH_ROWS = 64


class ColdStartTrainer(CustomSeq2SeqTrainer):
    def __init__(
        self, recipe: Recipe, options: ColdStartOptions, prepared: Prepared, model: Any, args: Any, **kwargs: Any
    ) -> None:
        self._spec = spec = _set_span_length(model, options.span_length())
        self._training, evaluation = prepared.training, prepared.evaluation
        batch = args.eval_batch_size * args.world_size
        if isinstance(evaluation, dict):
            kwargs["eval_dataset"] = {name: last_stage(rows, spec, batch) for name, rows in evaluation.items()}
        elif evaluation:
            kwargs["eval_dataset"] = last_stage(evaluation, spec, batch)
        if self._training:
            kwargs["train_dataset"] = CurriculumDataset(self._training.rows, self._training.schedule, spec)
        kwargs["data_collator"] = collate_items
        args.num_train_epochs = 1
        model.forward = MethodType(_forward, model)
        super().__init__(model=model, args=args, **kwargs)
        self.model_accepts_loss_kwargs = True  # so that the loss is not divided by the accumulation steps again

        self._tallies = {training: Tally(spec, args.device) for training in (True, False)}
        self._two_pass = TwoPass(options.gather_share) if self._needs_two_passes(recipe, options) else None
        logger.info_rank0(f"Each step takes {'two passes' if self._two_pass else 'one pass'}.")
        self._stage_ends = list(accumulate(self._training.schedule.stage_updates)) if self._training else []
        self.add_callback(_EndOfStage(self._stage_ends, has_evaluation=bool(evaluation)))

    def _needs_two_passes(self, recipe: Recipe, options: ColdStartOptions) -> bool:
        if options.two_pass or shards_weights(recipe):
            return True
        if options.two_pass is False or zero_stage(recipe) < 2 or two_pass_obstacle(recipe, self.model.config):
            return False
        gradient = self.model.num_parameters(only_trainable=True) * (2 if self.args.bf16 else 4)
        is_large = torch.tensor([gradient > GRADIENT_SHARE * total_bytes(self.args.device)], device=self.args.device)
        return bool(self._total(is_large.float()))

    def _total(self, own: torch.Tensor) -> torch.Tensor:
        return self.accelerator.gather(own[None]).sum(0)

    def get_train_dataloader(self) -> Any:
        self._train_batch_size = self.args.train_batch_size  # transformers 4 takes a checkpoint's over the recipe's
        return super().get_train_dataloader()

    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> torch.utils.data.Sampler[int]:
        return torch.utils.data.SequentialSampler(self.train_dataset)

    def _get_num_items_in_batch(self, batches: list[Batch], device: torch.device) -> torch.Tensor:
        """The loss's divisor: the total weight over all accumulation steps and ranks."""
        return self._total(torch.stack([batch["target_weights"].sum() for batch in batches]).sum().to(device))

    def _prepare_inputs(self, batch: Batch) -> Batch:
        """Under DeepSpeed, the stock method would also round the loss's weights to bfloat16."""
        return {name: tensor.to(self.args.device) for name, tensor in batch.items()}

    def compute_loss(self, model: Any, inputs: Batch, num_items_in_batch: Any = None) -> torch.Tensor:
        batch = dict(inputs)
        counts = batch.pop("token_counts")

        def job(inner: Any) -> torch.Tensor:
            loss = cold_start_loss(inner, **batch, total_weight=num_items_in_batch, two_pass=self._two_pass)
            self._tallies[inner.training].add(batch, loss.each, counts)
            return loss.value

        # The ranks' gradients are averaged, while their losses are parts of one sum.
        return model(input_ids=batch["input_ids"], hyrea_job=job).loss * self.args.world_size

    @torch.no_grad()
    def prediction_step(self, model: Any, inputs: Batch, *args: Any, **kwargs: Any) -> tuple[None, None, None]:
        with self.compute_loss_context_manager():
            self.compute_loss(model, self._prepare_inputs(inputs))
        return None, None, None

    def evaluation_loop(self, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any) -> Any:
        output = super().evaluation_loop(*args, metric_key_prefix=metric_key_prefix, **kwargs)
        means = self._tallies[False].read(self._total)
        output.metrics.update({f"{metric_key_prefix}_{name}": value for name, value in means.items()})
        return output

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs:
            stage = bisect_left(self._stage_ends, self.state.global_step)
            logs = {"stage": stage, **self._tallies[True].read(self._total), **logs}
        super().log(logs, *args, **kwargs)

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        assert self._training
        step, output = self.state.global_step, Path(self.args.output_dir)
        stage = bisect_left(self._stage_ends, step)
        _set_span_length(self.model, self._training.rows.options.span_length(stage))  # to be decoded as it was trained
        if step in self._stage_ends[:-1]:  # out of the reach of save_total_limit
            self.save_model(str(output / f"stage-{stage}"), _internal_call=True)
        if self.args.should_save:
            begin_checkpoint(output / f"checkpoint-{step}", self._training.record, not self.args.save_only_model)
        self.accelerator.wait_for_everyone()
        super()._save_checkpoint(*args, **kwargs)
        _set_span_length(self.model, self._spec.latents_per_span)

    def _save_rng_state(self, *args: Any, **kwargs: Any) -> None:
        """This is each rank's last file. Only then may the first rank finish the checkpoint and delete older ones."""
        super()._save_rng_state(*args, **kwargs)
        self.accelerator.wait_for_everyone()

    def train(self, *args: Any, **kwargs: Any) -> Any:
        result = super().train(*args, **kwargs)
        assert self._training
        if self._training.rows.options.max_replaced_steps:
            result.metrics.update(self._report_switching(self._training.rows))
        return result

    @torch.no_grad()
    def _report_switching(self, scored: ScoredRows) -> dict[str, float]:
        rows, ranks = scored.sample(SWITCH_ROWS), self.args.world_size
        self.model_wrapped.eval()
        sums = torch.zeros(2, device=self.args.device)
        for at in range(self.args.process_index, len(rows) + -len(rows) % ranks, ranks):  # as often on every rank
            row = rows[at % len(rows)]
            first, last = row.solution
            ids = torch.tensor([row.input_ids[: last - 1]], device=self.args.device)
            logits = self.model_wrapped(input_ids=ids, use_cache=False).logits[0, first - 1 :]
            sums += switching.switch_chances(logits, self._spec) * (at < len(rows))
        greedy, sampled = (self._total(sums) / len(rows)).tolist()
        say = logger.info_rank0 if sampled >= switching.ENOUGH else logger.warning_rank0
        say(switching.describe(len(rows), greedy, sampled))
        return {"switch_rate_greedy": greedy, "switch_rate_sampled": sampled}


class _EndOfStage(TrainerCallback):
    def __init__(self, steps: list[int], has_evaluation: bool) -> None:
        self._steps, self._has_evaluation = steps, has_evaluation

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step in self._steps:
            control.should_log |= args.logging_strategy != "no"  # so that no log line mixes two stages
            control.should_save |= args.save_strategy != "no"
            control.should_evaluate |= self._has_evaluation


def _forward(model: Any, *args: Any, hyrea_job: Callable[[Any], Any] | None = None, **kwargs: Any) -> Any:
    """Parallel wrappers expect one forward for each backward, so all rounds run inside this call.

    The batch comes inside `hyrea_job`, since FSDP would round the weights of the loss if it saw them.
    """
    return CausalLMOutput(loss=hyrea_job(model)) if hyrea_job else type(model).forward(model, *args, **kwargs)


def _set_span_length(model: Any, latents_per_span: int) -> Spec:
    """The recipe's counts over that of an adapter that the run continues."""
    spec = replace(require_spec(model.config), latents_per_span=latents_per_span)
    for config in (model.config, *getattr(model, "peft_config", {}).values()):
        config.hyrea = spec.to_key()
    return spec
