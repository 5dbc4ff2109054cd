"""LLaMA-Factory's SFT trainer, run for one pass over the whole curriculum with HyRea's loss."""

from bisect import bisect_left
from itertools import accumulate
from types import MethodType
from typing import Any

import torch
from llamafactory.train.sft.trainer import CustomSeq2SeqTrainer
from transformers.modeling_outputs import CausalLMOutput

from hyrea_plugins.attention import check_model
from hyrea_plugins.curriculum import ColdStartOptions, Schedule
from hyrea_plugins.entropy import score_dataset
from hyrea_plugins.examples import collate
from hyrea_plugins.loss import cold_start_loss
from hyrea_plugins.markers import add_markers

from .data import CurriculumDataset, logger, usable_rows


class ColdStartTrainer(CustomSeq2SeqTrainer):
    def __init__(self, options: ColdStartOptions, model: Any, args: Any, tokenizer: Any, **kwargs: Any) -> None:
        check_model(model.config)
        evaluation = kwargs.pop("eval_dataset", None)
        named = evaluation if isinstance(evaluation, dict) else {"": evaluation}
        splits = {None: kwargs.pop("train_dataset", None), **named}
        rows = {name: usable_rows(split) for name, split in splits.items() if split is not None}
        schedule = _schedule(len(rows[None]), options, args) if None in rows else None
        entropies = {name: _score(model, split, options, args) for name, split in rows.items()}
        spec = add_markers(model, tokenizer, options.latents_per_span)

        def dataset(name: str | None) -> CurriculumDataset:
            if name is None and schedule is not None:
                return CurriculumDataset(rows[name], entropies[name], schedule, spec, options)
            last_stage = [(options.max_replaced_steps, row) for row in range(len(rows[name]))]
            return CurriculumDataset(rows[name], entropies[name], last_stage, spec, options)

        datasets = {name: dataset(name) for name in rows}
        kwargs["train_dataset"] = datasets.pop(None, None)
        kwargs["eval_dataset"] = datasets.get("", datasets or None)
        kwargs["data_collator"] = collate
        args.num_train_epochs, args.label_names = 1, ["target_ids"]
        # DDP and DeepSpeed expect one forward of the module that they wrap, so all rounds run inside that call.
        model.forward = MethodType(_forward, model)
        super().__init__(model=model, args=args, tokenizer=tokenizer, **kwargs)
        self.model_accepts_loss_kwargs = True
        self._stage_ends = list(accumulate(schedule.stage_updates)) if schedule else []

    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> torch.utils.data.Sampler[int]:
        return torch.utils.data.SequentialSampler(self.train_dataset)

    def _get_num_items_in_batch(self, batches: list[dict[str, torch.Tensor]], device: torch.device) -> torch.Tensor:
        """The loss's divisor: the total weight over all accumulation steps and ranks."""
        own = torch.tensor([sum(batch["target_weights"].sum().item() for batch in batches)], device=device)
        return self.accelerator.gather(own).sum()

    def _prepare_inputs(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Under DeepSpeed, the stock method would also round the loss's weights to bfloat16."""
        return {name: tensor.to(self.args.device) for name, tensor in batch.items()}

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs:
            logs["stage"] = bisect_left(self._stage_ends, self.state.global_step)
        super().log(logs, *args, **kwargs)


def _forward(model: Any, *args: Any, num_items_in_batch: torch.Tensor | None = None, **batch: Any) -> Any:
    if "target_ids" not in batch:
        return type(model).forward(model, *args, **batch)
    loss: Any = cold_start_loss(model, **batch, total_weight=num_items_in_batch)
    return CausalLMOutput(loss=loss)


def _schedule(rows: int, options: ColdStartOptions, args: Any) -> Schedule:
    batch = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
    seed = args.seed if args.data_seed is None else args.data_seed
    schedule = Schedule(
        rows, options, args.num_train_epochs, batch, seed, args.max_steps if args.max_steps > 0 else None
    )
    logger.info_rank0(f"HyRea cold start: {sum(schedule.stage_updates)} updates at a global batch of {batch}.")
    for stage, (count, updates) in enumerate(zip(schedule.stage_rows, schedule.stage_updates, strict=True)):
        logger.info_rank0(f"Stage {stage}: up to {stage} steps replaced, {count} rows, {updates} updates.")
    return schedule


def _score(model: Any, rows: Any, options: ColdStartOptions, args: Any) -> Any:
    if not options.max_replaced_steps:
        return None
    was_training = model.training
    half = torch.bfloat16 if args.bf16 else torch.float16
    with torch.autocast(args.device.type, dtype=half, enabled=args.bf16 or args.fp16):
        scores = score_dataset(model.to(args.device).eval(), rows, args.should_log and not args.disable_tqdm)
    model.train(was_training)
    return scores
