"""A LoRA cold start gives the same model in the trainer, as an adapter, and exported."""

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

import hyrea_plugins as hyrea
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import MARKERS, find_spec
from tests.support import sft, tiny


@pytest.fixture
def settings(settings):
    settings["hyrea"]["latents_per_span"] = 2
    return {**settings, "finetuning_type": "lora", "template": "qwen", "learning_rate": 0.5}


@torch.no_grad()
def logits(model):
    ids = torch.tensor([[*tiny.text_ids(5, 0), *find_spec(model.config).span, *tiny.text_ids(5, 1)]])
    return model.get_output_embeddings()(hyrea.latent_hidden_states(model.eval(), ids))


def train(settings, **changes):
    """The logits of the model in the trainer, before and after."""
    found = []

    class Watch(TrainerCallback):
        def on_train_begin(self, *args, model, **kwargs):
            found.append(logits(model))

        on_train_end = on_train_begin

    sft.tuner.run_exp(sft.recipe(settings, **changes), [Watch()])
    return found


def export(base, adapter, folder):
    arguments = {"model_name_or_path": base, "adapter_name_or_path": adapter, "template": "qwen"}
    sft.tuner.export_model({**arguments, "export_dir": str(folder), "infer_dtype": "float32"})
    return AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ({}, {}),
        ({"tie_word_embeddings": True}, {}),
        ({"tie_word_embeddings": True, "spare_rows": 8, "model_type": "qwen3"}, {"use_dora": True}),
        ({"spare_rows": 8}, {"additional_target": "lm_head"}),
    ],
    ids=str,
)
def test_an_adapter_reloads_and_exports_as_it_was_trained(settings, tmp_path, model, changes):
    base, adapter = tiny.save(tmp_path / "base", *tiny.plain_model(**model)), settings["output_dir"]
    before, trained = train(settings, model_name_or_path=base, **changes)
    assert (trained - before).abs().max() > 0.1

    exported, tokenizer = export(base, adapter, tmp_path / "merged")
    through_peft = peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)
    with pytest.raises(HyReaError, match="without the markers' rows"):
        AutoModelForCausalLM.from_pretrained(adapter)
    for loaded in (exported, through_peft, peft.AutoPeftModelForCausalLM.from_pretrained(adapter)):
        assert find_spec(loaded.config).span == tokenizer.encode("<start-latent><latent><latent><end-latent>")
        assert (logits(loaded) - trained).abs().max() < 1e-4
    assert r"put your final answer in \boxed{}." in tokenizer.decode(sft.prompt_ids(tokenizer, "Why?"))

    start = AutoModelForCausalLM.from_pretrained(base)
    hyrea.add_markers(start, AutoTokenizer.from_pretrained(base))
    start_id, _, end_id = tokenizer.convert_tokens_to_ids(list(MARKERS))
    for table in ("get_input_embeddings", "get_output_embeddings"):
        moved = getattr(exported, table)().weight - getattr(start, table)().weight
        assert moved[[start_id, end_id]].abs().amax(1).min() > 1e-4

    prompt = torch.tensor([[5, start_id]])
    assert torch.equal(*(each.generate(prompt, max_new_tokens=12) for each in (through_peft, exported)))


def test_an_adapter_trains_on_from_where_it_was(settings, tmp_path):
    _, trained = train(settings)
    changes = {"adapter_name_or_path": settings["output_dir"], "output_dir": str(tmp_path / "more")}
    before, after = train(settings, **changes)
    assert torch.equal(before, trained)
    exported, _ = export(settings["model_name_or_path"], changes["output_dir"], tmp_path / "merged")
    assert (logits(exported) - after).abs().max() < 1e-4 < (after - before).abs().max()


def test_two_passes_train_the_same_adapter(settings, tmp_path):
    two_passes = train(settings, hyrea={"two_pass": True}, output_dir=str(tmp_path / "two"))[1]
    assert (train(settings)[1] - two_passes).abs().max() < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("set_up", ["ddp", "zero2", "zero3", "fsdp2"])
def test_two_ranks_train_one_processes_adapter(settings, tmp_path, set_up):
    """Both start from a saved adapter, since sharding changes the random numbers that a new one gets."""
    tables = {} if set_up in ("ddp", "zero2") else {"additional_target": "embed_tokens,lm_head"}
    train(settings, output_dir=str(tmp_path / "start"), **tables)
    settings["hyrea"].update(merge_adjacent=False, gather_share=0)
    more = {**settings, "adapter_name_or_path": str(tmp_path / "start"), "learning_rate": 0.1}
    before, alone = train(more, output_dir=str(tmp_path / "alone"))
    sft.run_ranks(**sft.on_two_ranks(set_up, more), before=sft.small_chunks)
    exported, _ = export(settings["model_name_or_path"], settings["output_dir"], tmp_path / "merged")
    assert (logits(exported) - alone).abs().max() < 1e-3 < 0.1 < (alone - before).abs().max()

    sft.run_ranks(**sft.on_two_ranks(set_up, settings, output_dir=str(tmp_path / "new")))
    assert (
        logits(export(settings["model_name_or_path"], str(tmp_path / "new"), tmp_path / "merged")[0]).isfinite().all()
    )


def test_what_would_lose_the_markers_rows_is_refused(settings, tmp_path):
    model, tokenizer = tiny.plain_model(tie_word_embeddings=True)
    settings["model_name_or_path"] = tiny.save(tmp_path / "base", model, tokenizer)
    with pytest.raises(HyReaError, match="tied embeddings"):
        train(settings, additional_target="embed_tokens,lm_head")
    peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"])).save_pretrained(tmp_path / "plain")
    assert "hyrea" not in (tmp_path / "plain" / "adapter_config.json").read_text()
    with pytest.raises(HyReaError, match="create_new_adapter"):
        train(settings, adapter_name_or_path=str(tmp_path / "plain"))
