"""Data as users have it, through LLaMA-Factory's own loaders."""

import json

import pytest

from hyrea_plugins.errors import HyReaError
from llamafactory_ext.score import prepare_training
from tests.support import sft

SHAREGPT = {"formatting": "sharegpt", "columns": {"messages": "conversations"}}
OPENAI = {
    "formatting": "sharegpt",
    "columns": {"messages": "messages"},
    "tags": {"role_tag": "role", "content_tag": "content", "user_tag": "user", "assistant_tag": "assistant"},
}


def read(settings, **changes):
    """For each row, its solution and the steps that may go latent."""
    training, tokenizer = prepare_training(sft.recipe(settings, **changes))
    return [
        [tokenizer.decode(row.input_ids[start:end]) for start, end in (row.solution, *row.steps)]
        for row in training.rows.sample(100)
    ]


@pytest.mark.parametrize(
    ("solution", "expected"),
    [
        ("A proof. It ends.", ["A proof. It ends.", "A proof."]),
        ("Take <<1+1=2>>2.\n#### 2", ["Take 2.\nThe answer is \\boxed{2}.", "Take 2.\n"]),
        ("So 7.\n#### 7\nThe answer is: 7", ["So 7.\nThe answer is \\boxed{7}.", "So 7.\n"]),
        ("One.\r\nSo $\\boxed{3}$.\r\n", ["One.\r\nSo $\\boxed{3}$.\r\n", "One.\r\n"]),
        ("\\boxed{3}", ["\\boxed{3}"]),
    ],
)
def test_the_answer_stays_visible(settings, tmp_path, solution, expected):
    sft.write_rows(tmp_path, [{"instruction": "Why?", "output": solution}])
    assert read(settings) == [expected]


@pytest.mark.parametrize("template", [None, "qwen", "qwen3"])
def test_only_thinking_goes_latent(settings, tmp_path, template):
    trace = "<think>\nOne. Two\n</think>\n\nSo \\boxed{3}. Done"
    sft.write_rows(tmp_path, [{"instruction": "Why?", "output": trace}])
    assert read(settings, template=template) == [[trace, "One.", " Two\n"]]


def test_only_the_last_answer_of_a_conversation_gets_spans(settings, tmp_path):
    texts = ["Hi.", "Hello. Ask me.", "Why?", "One. Two. \\boxed{3}"]
    layouts = [
        (
            SHAREGPT,
            {"conversations": [{"from": r, "value": t} for r, t in zip(["human", "gpt"] * 2, texts, strict=True)]},
        ),
        (
            OPENAI,
            {"messages": [{"role": r, "content": t} for r, t in zip(["user", "assistant"] * 2, texts, strict=True)]},
        ),
        (
            {"columns": {"prompt": "instruction", "response": "output", "history": "history"}},
            {"instruction": "Why?", "input": "", "output": texts[3], "history": [texts[:2]]},
        ),
    ]
    for info, row in layouts:
        sft.write_rows(tmp_path, [row], **info)
        assert read(settings) == [[texts[3], "One.", " Two."]]


def test_workers_whose_rows_have_no_steps_do_no_harm(settings, tmp_path):
    sft.write_rows(tmp_path, [sft.ROWS[0], {"instruction": "Why?", "output": None}, sft.ROWS[1], sft.ROWS[2]])
    rows = read(settings, preprocessing_num_workers=2, preprocessing_batch_size=1)
    assert [len(row) - 1 for row in rows] == [0, 1, 2]


def test_the_shipped_datasets_load_in_their_published_layouts(settings, tmp_path):
    """A folder of data files stands in for each hub repository; `datasets` loads both alike."""
    info = json.loads((sft.RECIPE.parent / "dataset_info.json").read_text())
    published = {
        "numina_math_cot": {"source": "", "problem": "Why?", "solution": "One. \\boxed{3}", "messages": []},
        "metamathqa": {"type": "", "query": "Why?", "original_question": "", "response": "One.\nThe answer is: 3"},
        "gsm8k": {"question": "Why?", "answer": "One.\n#### 3"},
        "math": {"problem": "Why?", "level": "Level 1", "type": "Algebra", "solution": "One. $\\boxed{3}$"},
    }
    for name, row in published.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "train.jsonl").write_text(json.dumps(row))
        config = {"config_name": info[name].get("subset", "default"), "data_files": "train.jsonl"}
        (tmp_path / name / "README.md").write_text(f"---\nconfigs: {json.dumps([config])}\n---\n")
        info[name]["hf_hub_url"] = str(tmp_path / name)
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    rows = read(settings, dataset=",".join(info))
    assert [(r"\boxed{3}" in whole, step.strip()) for whole, step in rows] == [(True, "One.")] * 4


@pytest.mark.parametrize("as_module", [False, True])
def test_a_user_can_name_a_splitter(settings, tmp_path, monkeypatch, as_module):
    monkeypatch.syspath_prepend(tmp_path)
    sft.write_rows(tmp_path, [{"instruction": "Why?", "output": "One. A; two, B; \\boxed{3}"}])
    source = "import re\ndef split(text):\n    return re.split('(?<=;)', text)\n"
    (tmp_path / "my_steps.py").write_text(source)
    settings["hyrea"]["splitter"] = "my_steps:split" if as_module else f"{tmp_path}/my_steps.py:split"
    assert read(settings)[0][1:] == ["One. A;", " two, B;"]
    if not as_module:
        (tmp_path / "my_steps.py").write_text(source.replace(";", ","))
        assert read(settings)[0][1:] == ["One. A; two,"]
        (tmp_path / "my_steps.py").write_text(source.replace("(?<=;)", ";"))
        with pytest.raises(HyReaError, match="do not join back"):
            read(settings)


@pytest.mark.parametrize("workers", [None, 2])
@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"instruction": "Why?", "output": }', "cannot be read: JSON"), ('{"q": 1}', "no field 'instr")],
)
def test_a_file_that_cannot_be_read_is_named_as_the_cause(settings, tmp_path, workers, text, cause):
    (tmp_path / "rows.json").write_text(f"{text}\n{text}\n")
    with pytest.raises(HyReaError, match=cause):
        read(settings, preprocessing_num_workers=workers)
