"""Users have these values in their run records and caches. The expected ones are from the first release."""

import pytest

from hyrea_plugins.utils.fingerprint import model_fingerprint, weights_fingerprint

COMMIT = "0123456789abcdef0123456789abcdef01234567"


def write_files(folder, files):
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return str(folder)


@pytest.fixture
def model(tmp_path):
    files = {"config.json": '{"a": 1}', "model-1.safetensors": "one", "model-2.safetensors": "two"}
    return write_files(tmp_path / "model", files)


def test_a_folder_is_known_by_its_files(model, tmp_path):
    adapter = write_files(
        tmp_path / "adapter", {"adapter_config.json": '{"r": 8}', "adapter_model.safetensors": "three"}
    )
    assert weights_fingerprint(model) == "11914c19a28a98c57d12f3cce6c32b7944784f4b4781a706c24eb1dc284e2856"
    assert model_fingerprint(model) == "5a98e22529e1de318416932934b915b390bcb055d54248765249d5d1c89e6a9c"
    assert model_fingerprint(model, [adapter]) == "db67f9d3beaff660ddbf328ffeb8e89e646b29b5b65f5fc78212df583c332881"


def test_a_model_on_the_hub_is_known_by_its_commit(tmp_path_factory, monkeypatch):
    cache = tmp_path_factory.mktemp("hub")
    write_files(cache / "models--org--model" / "refs", {"main": COMMIT})
    write_files(cache / "models--org--model" / "snapshots" / COMMIT, {"config.json": '{"a": 1}'})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    monkeypatch.setattr("transformers.utils.hub.TRANSFORMERS_CACHE", str(cache), raising=False)  # transformers 4
    assert weights_fingerprint("org/model") == COMMIT
    assert model_fingerprint("org/model") == "9a29b77bb1aba6397a910946c76c1e3675815ff1125cfe4ed3386d2ec7e7849d"
