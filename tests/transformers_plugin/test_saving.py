import json
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from hyrea_plugins.method.spec import find_spec
from tests.support import tiny


def test_a_checkpoint_is_saved_in_words_that_transformers_4_reads(tmp_path):
    model, tokenizer = tiny.hyrea_model(rope_scaling={"rope_type": "linear", "factor": 2.0})
    tokenizer.add_special_tokens({"additional_special_tokens": ["<tool>"]})
    tiny.save(tmp_path, model, tokenizer)

    config = json.loads((tmp_path / "config.json").read_text())
    assert config["rope_theta"] == 500
    assert config["rope_scaling"]["factor"] == 2
    tokenizer_config = json.loads((tmp_path / "tokenizer_config.json").read_text())
    assert not isinstance(tokenizer_config.get("extra_special_tokens"), list)

    assert "<tool>" in AutoTokenizer.from_pretrained(tmp_path).all_special_tokens
    loaded_model = AutoModelForCausalLM.from_pretrained(tmp_path)
    input_ids = torch.tensor([tiny.text_ids(20, 0)])
    assert torch.equal(loaded_model(input_ids).logits, model(input_ids).logits)
    assert find_spec(AutoConfig.from_pretrained(tmp_path)) == find_spec(model.config)


def test_an_ordinary_config_is_saved_as_stock(plain_checkpoint):
    config = AutoConfig.from_pretrained(plain_checkpoint)
    stock_to_json_string = type(config).to_json_string.__wrapped__
    assert config.to_json_string() == stock_to_json_string(config)
    assert "hyrea" not in Path(plain_checkpoint, "config.json").read_text()
