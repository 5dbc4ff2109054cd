"""Data as users have it, through LLaMA-Factory's own loaders."""

import csv
import json
from pathlib import Path

import pytest
from llamafactory.data import get_template_and_fix_tokenizer
from llamafactory.data.processor import SupervisedDatasetProcessor
from llamafactory.hparams import DataArguments

from hyrea_plugins import cli
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.reward import notation
from llamafactory_ext import code_hash, processor, row_report
from tests.support import sft, templates, tiny

SHAREGPT = {"formatting": "sharegpt", "columns": {"messages": "conversations"}}
OPENAI = {
    "formatting": "sharegpt",
    "columns": {"messages": "messages"},
    "tags": {"role_tag": "role", "content_tag": "content", "user_tag": "user", "assistant_tag": "assistant"},
}


@pytest.fixture
def warnings(monkeypatch):
    messages = []
    monkeypatch.setattr(row_report.logger, "warning_rank0", messages.append, raising=False)
    return messages


def read(settings, **changes):
    """For each row, its solution and the steps that may go latent."""
    rows, tokenizer = sft.prepared_rows(settings, **changes)
    return [[tokenizer.decode(row.input_ids[start:end]) for start, end in (row.solution, *row.steps)] for row in rows]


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
        "openr1_math": {
            "problem": "Why?",
            "messages": [
                {"content": "Why?", "role": "user"},
                {"content": "<think>\nOne.\n</think>\n\n\\boxed{3}", "role": "assistant"},
            ],
        },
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
    assert [(r"\boxed{3}" in whole, step.strip()) for whole, step in rows] == [(True, "One.")] * 5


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


REASONED = {"role": "assistant", "reasoning_content": "One. Two.", "content": "So \\boxed{3}."}


@pytest.mark.parametrize(
    ("info", "row"),
    [
        (OPENAI, {"messages": [{"role": "user", "content": "Why?"}, REASONED]}),
        ({**OPENAI, "formatting": "openai"}, {"messages": [{"role": "user", "content": "Why?"}, REASONED]}),
        ({"columns": {"prompt": "question", "response": "content"}}, {"question": "Why?", **REASONED}),
    ],
    ids=["sharegpt", "openai", "alpaca"],
)
def test_reasoning_content_is_trained_on(settings, tmp_path, info, row):
    sft.write_rows(tmp_path, [row], **info)
    (row,), tokenizer = sft.prepared_rows(settings, model_name_or_path=templates.save_model(tmp_path / "r1", "r1"))
    response = tokenizer.encode("One. Two.\n</think>\n\nSo \\boxed{3}." + tokenizer.eos_token, add_special_tokens=False)
    prompt = sft.prompt_ids(tokenizer, "Why?")
    assert row.input_ids == prompt + response
    assert row.labels == [-100] * len(prompt) + response
    assert [tokenizer.decode(row.input_ids[start:end]).strip() for start, end in row.steps] == ["One.", "Two."]


def test_rows_that_cannot_be_used_are_counted(settings, tmp_path, warnings):
    def row(*turns):
        return {"conversations": [{"from": role, "value": text} for role, text in (("human", "Why?"), *turns)]}

    call = '{"name": "add", "arguments": {}}'
    rest = [("observation", "3"), ("gpt", "So 3.")]
    rows = [
        row(("function_call", call)),
        row(("function_call", call), *rest),
        row(("function_call", "add()"), *rest),
        row(("function_call", f"[{call}, {call}]"), *rest),
    ]
    sft.write_rows(tmp_path, rows, **SHAREGPT)
    assert read(settings, model_name_or_path=templates.save_model(tmp_path / "llama", "llama3.1")) == [["So 3."]]
    (message,) = warnings
    assert message.startswith("Left out 3 of 4 rows")
    for cause in ("end in a function call", "have a function call that is not JSON", "the chat template refuses (One"):
        assert f"1 that {cause}" in message


def test_rows_that_would_teach_empty_thinking_are_counted(settings, tmp_path, warnings):
    outputs = ["One. So 3.", "<think>One.</think>So 3."]
    sft.write_rows(tmp_path, [{"instruction": "Why?", "output": output} for output in outputs])
    rows = read(settings, model_name_or_path=templates.save_model(tmp_path / "r1", "r1"))
    assert rows == [["One. So 3.", "One."], ["One.\n</think>\n\nSo 3.", "One.\n"]]
    assert [message.partition(",")[0] for message in warnings] == ["1 training rows have no thinking"]


def test_a_cutoff_that_leaves_out_over_a_fifth_stops_before_scoring(settings, tmp_path, scored, capsys):
    sft.write_rows(tmp_path, [{"instruction": "Why?", "output": sft.STEP * count} for count in range(1, 11)])
    lengths = [len(row.input_ids) for row in sft.prepared_rows(settings, hyrea={"selection": "random"})[0]]
    remedy = f"`cutoff_len: {lengths[-1]}` to keep them all, or at least {lengths[7]}"
    for cutoff, count in [(lengths[7] - 1, 3), (5, 10)]:
        with pytest.raises(HyReaError, match=f"leave out {count} of the 10 .*{remedy}"):
            sft.run(settings, cutoff_len=cutoff)
    assert cli.main(["score", str(sft.RECIPE), *sft.overrides(settings), "cutoff_len=5"]) == 1
    assert remedy in capsys.readouterr().err
    assert scored == []
    assert len(read(settings, cutoff_len=lengths[7])) == 8


def test_only_math_is_boxed_unless_the_prompt_asks_for_a_box(settings, tmp_path):
    outputs = ["It is big.\nThe answer is: Paris", "It is big.\nSELECT 1;", "Add.\n#### 7"]
    sft.write_rows(tmp_path, [{"instruction": "Why?", "output": output} for output in outputs])
    assert read(settings, default_system="Be brief.") == [
        [outputs[0], "It is big.\n"],
        [outputs[1], "It is big.\n"],
        ["Add.\nThe answer is \\boxed{7}.", "Add.\n"],
    ]
    assert read(settings)[0][0].endswith("\\boxed{Paris}.")


@pytest.mark.parametrize("changes", [{}, {"mask_history": True}, {"train_on_prompt": True}], ids=str)
def test_a_conversation_gets_stock_sfts_ids_and_labels(settings, tmp_path, changes):
    turns = [{"role": role, "content": f"{role} {n}."} for n in range(3) for role in ("user", "assistant")]
    sft.write_rows(tmp_path, [{"messages": turns}], **OPENAI)
    (row,), _ = sft.prepared_rows(settings, **changes)

    data_args = DataArguments(default_system=sft.recipe(settings)["default_system"], **changes)
    tokenizer = tiny.plain_tokenizer()
    stock = SupervisedDatasetProcessor(get_template_and_fix_tokenizer(tokenizer, data_args), tokenizer, None, data_args)
    assert (row.input_ids, row.labels) == stock._encode_data_example(turns[:-1], turns[-1:], "", "", [], [], [])


@pytest.mark.parametrize(
    ("above_header", "delimiter", "encoding"),
    [("", ";", "utf-8-sig"), ("Exercises\r\n\r\n", ",", "cp1252"), ("sep=;\r\n", ";", "utf-8"), ("", "\t", "utf-16")],
)
def test_a_csv_as_excel_saves_it_gives_the_rows_of_clean_json(settings, tmp_path, above_header, delimiter, encoding):
    rows = [*sft.ROWS, {"instruction": "A café's price, in €?", "output": "007"}]
    sft.write_rows(tmp_path, rows)
    expected, _ = sft.prepared_rows(settings)

    with (tmp_path / "rows.csv").open("w", encoding=encoding, newline="") as file:
        file.write(above_header)
        csv.writer(file, delimiter=delimiter).writerows([["Instruction", "OUTPUT "], *(row.values() for row in rows)])
    sft.write_rows(
        tmp_path, [], file_name="rows.csv", columns={"prompt": "instruction", "query": None, "response": "output"}
    )
    actual, _ = sft.prepared_rows(settings)
    assert len(actual) == len(rows)
    assert [row.input_ids for row in actual] == [row.input_ids for row in expected]

    (tmp_path / "rows.csv").write_text("instruction,output\nWhy?,One, and two\n")
    with pytest.raises(HyReaError, match="row 1 has more cells than the header"):
        sft.prepared_rows(settings)


def test_rows_are_prepared_again_when_the_code_changes(settings, tmp_path, monkeypatch):
    assert any(Path(notation.__file__).is_relative_to(folder) for folder in code_hash.SOURCE_FOLDERS)
    monkeypatch.setattr(code_hash, "SOURCE_FOLDERS", [tmp_path])
    before = read(settings)
    monkeypatch.setattr(processor, "box_final_answer", lambda solution: f"{solution} Edited.")
    assert read(settings) == before  # from the cache
    (tmp_path / "constants.py").write_text("DASHES = '-'")
    assert read(settings)[0][0].endswith("Edited.")
