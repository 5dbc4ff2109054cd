"""LLaMA-Factory's SFT trainer, run for one epoch over the whole curriculum, with the cold start's loss."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import MethodType
from typing import TYPE_CHECKING, Any

import torch
from llamafactory.train.sft.trainer import CustomSeq2SeqTrainer
from torch import nn
from torch.utils.data import DataLoader, SequentialSampler
from transformers import TrainerCallback
from transformers.modeling_outputs import CausalLMOutput

from hyrea_plugins.cold_start.dataset import CountedBatch, CurriculumDataset, collate_items, evaluation_dataset
from hyrea_plugins.cold_start.losses import batch_weight, cold_start_loss
from hyrea_plugins.cold_start.metrics import RunningMetrics
from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.method.spec import Spec, require_spec
from hyrea_plugins.transformers_plugin.peft_adapters import adapter_key

from .checkpoints import begin_checkpoint
from .forward_choice import choose_forward
from .logs import logger
from .preparation import PreparedData
from .recipe import Recipe
from .switch_report import report_switch_rates

if TYPE_CHECKING:
    from transformers import PreTrainedModel, TrainerControl, TrainerState, TrainingArguments
    from transformers.trainer_utils import EvalLoopOutput, TrainOutput


class ColdStartTrainer(CustomSeq2SeqTrainer):
    """Each method that overrides one of the stock trainer's has a row in the patch table."""

    def __init__(
        self,
        recipe: Recipe,
        options: ColdStartOptions,
        prepared: PreparedData,
        model: PreTrainedModel,
        args: TrainingArguments,
        **kwargs: Any,
    ) -> None:
        self._options = options
        self._training = prepared.training
        self._spec = _set_latents_per_span(model, options.latents_at(options.last_stage))
        kwargs.update(_make_datasets(prepared, self._spec, args), data_collator=collate_items)
        args.num_train_epochs = 1  # the schedule holds every stage's epochs
        model.forward = MethodType(_forward_or_run, model)
        super().__init__(model=model, args=args, **kwargs)
        self.model_accepts_loss_kwargs = True  # so that the loss is not divided by the accumulation steps again

        self._training_metrics = RunningMetrics()
        self._evaluation_metrics = RunningMetrics()
        self._latent_forward = choose_forward(recipe, options, self)
        logger.info_rank0(f"Each step takes {self._latent_forward.description}.")
        if self._training:
            self.add_callback(_EndOfStage(self._training.schedule.stage_ends, has_evaluation=bool(prepared.evaluation)))

    def _sum_over_ranks(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.accelerator.gather(tensor[None]).sum(0)

    # The order of the data.

    def get_train_dataloader(self) -> DataLoader:
        self._train_batch_size = self.args.train_batch_size  # transformers 4 takes a checkpoint's over the recipe's
        return super().get_train_dataloader()

    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> SequentialSampler:
        return SequentialSampler(self.train_dataset)

    # The loss.

    def _get_num_items_in_batch(self, batches: list[CountedBatch], device: torch.device) -> torch.Tensor:
        """The loss's divisor: the total weight over all accumulation steps and ranks."""
        weight = torch.stack([batch_weight(batch) for batch in batches]).sum()
        return self._sum_over_ranks(weight.to(device))

    def _prepare_inputs(self, batch: dict[str, torch.Tensor]) -> Any:
        """Only moves the batch. Under DeepSpeed, the stock method would also round the loss's weights to bfloat16."""
        return {name: tensor.to(self.args.device) for name, tensor in batch.items()}

    def compute_loss(
        self, model: nn.Module, inputs: CountedBatch, num_items_in_batch: torch.Tensor | None = None
    ) -> torch.Tensor:
        """`model` is the parallel wrapper, if there is one."""

        def run(unwrapped_model: PreTrainedModel) -> torch.Tensor:
            loss = cold_start_loss(unwrapped_model, inputs, self._latent_forward, total_weight=num_items_in_batch)
            metrics = self._training_metrics if unwrapped_model.training else self._evaluation_metrics
            metrics.add(loss.terms, inputs["token_counts"])
            return loss.value

        # The ranks' gradients are averaged, while their losses are parts of one sum.
        return model(input_ids=inputs["input_ids"], hyrea_run=run).loss * self.args.world_size

    # Evaluation and logs.

    @torch.no_grad()
    def prediction_step(
        self, model: nn.Module, inputs: dict[str, torch.Tensor], *args: Any, **kwargs: Any
    ) -> tuple[None, None, None]:
        """Returns no loss, since the stock loop would average over batches. `evaluation_loop` adds ours."""
        with self.compute_loss_context_manager():
            self.compute_loss(model, self._prepare_inputs(inputs))
        return None, None, None

    def evaluation_loop(self, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any) -> EvalLoopOutput:
        output = super().evaluation_loop(*args, metric_key_prefix=metric_key_prefix, **kwargs)
        for name, value in self._evaluation_metrics.read(self._sum_over_ranks).items():
            output.metrics[f"{metric_key_prefix}_{name}"] = value
        return output

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if self._training and "loss" in logs:
            stage = self._training.schedule.stage_of_update(self.state.global_step)
            logs = {"stage": stage, **self._training_metrics.read(self._sum_over_ranks), **logs}
        super().log(logs, *args, **kwargs)

    def train(self, *args: Any, **kwargs: Any) -> TrainOutput:
        assert self._training
        output = super().train(*args, **kwargs)
        if self._options.last_stage > 0:
            output.metrics.update(report_switch_rates(self, self._training.rows, self._spec))
        return output

    # Checkpoints.

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        """Adds the run record. At the end of a stage, also saves its weights out of `save_total_limit`'s reach."""
        assert self._training
        schedule = self._training.schedule
        update = self.state.global_step
        stage = schedule.stage_of_update(update)
        output_dir = Path(self.args.output_dir)
        _set_latents_per_span(self.model, self._options.latents_at(stage))  # so that it decodes as it was trained
        if update in schedule.stage_ends[:-1]:
            self.save_model(str(output_dir / f"stage-{stage}"), _internal_call=True)
        if self.args.should_save:
            has_optimizer = not self.args.save_only_model
            begin_checkpoint(output_dir / f"checkpoint-{update}", self._training.record, has_optimizer)
        self.accelerator.wait_for_everyone()
        super()._save_checkpoint(*args, **kwargs)
        _set_latents_per_span(self.model, self._spec.latents_per_span)

    def _save_rng_state(self, *args: Any, **kwargs: Any) -> None:
        """This is each rank's last file. Only then may the first rank finish the checkpoint and delete older ones."""
        super()._save_rng_state(*args, **kwargs)
        self.accelerator.wait_for_everyone()


class _EndOfStage(TrainerCallback):
    """Logs, saves and evaluates as each stage ends."""

    def __init__(self, stage_ends: list[int], has_evaluation: bool) -> None:
        self._stage_ends = stage_ends
        self._has_evaluation = has_evaluation

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if state.global_step in self._stage_ends:
            control.should_log |= args.logging_strategy != "no"  # so that no log line mixes two stages
            control.should_save |= args.save_strategy != "no"
            control.should_evaluate |= self._has_evaluation


def _make_datasets(prepared: PreparedData, spec: Spec, args: TrainingArguments) -> dict[str, object]:
    """The trainer's `train_dataset` and `eval_dataset` arguments."""
    datasets: dict[str, object] = {}
    if prepared.training:
        datasets["train_dataset"] = CurriculumDataset(prepared.training.rows, prepared.training.schedule, spec)
    global_batch = args.eval_batch_size * args.world_size
    if isinstance(prepared.evaluation, dict):
        datasets["eval_dataset"] = {
            name: evaluation_dataset(rows, spec, global_batch) for name, rows in prepared.evaluation.items()
        }
    elif prepared.evaluation:
        datasets["eval_dataset"] = evaluation_dataset(prepared.evaluation, spec, global_batch)
    return datasets


def _forward_or_run(
    model: PreTrainedModel,
    *args: Any,
    hyrea_run: Callable[[PreTrainedModel], torch.Tensor] | None = None,
    **kwargs: Any,
) -> CausalLMOutput:
    """Stands in for the model's `forward`. Given `hyrea_run`, it returns that function's loss instead.

    Parallel wrappers expect one forward for each backward, so all rounds must run inside one call. The batch comes
    inside the function, since FSDP would round the loss's weights if it saw them among the arguments.
    """
    if hyrea_run is None:
        return type(model).forward(model, *args, **kwargs)
    return CausalLMOutput(loss=hyrea_run(model))


def _set_latents_per_span(model: PreTrainedModel, latents_per_span: int) -> Spec:
    """Writes it to the configs of the model and its adapters: an adapter that the run continues may have another."""
    spec = replace(require_spec(model.config), latents_per_span=latents_per_span)
    model.config.hyrea = spec.to_key()
    for adapter_config in getattr(model, "peft_config", {}).values():
        adapter_config.hyrea = adapter_key(model, spec)
    return spec
