"""Where the packaged recipes are, and `hyrea init`, which copies them to a folder of the user's."""

from importlib.resources import files
from pathlib import Path

from ..errors import HyReaError

RECIPES = Path(str(files("hyrea_plugins.recipes")))


def run_init(folder: Path) -> None:
    """Writes the recipes to `folder/examples`, so that the documented training commands work from `folder`.

    A recipe that has been edited is never overwritten.
    """
    examples = folder / "examples"
    sources = [path for path in sorted(RECIPES.glob("[!_]*")) if path.suffix in (".yaml", ".json", ".py")]
    contents = {examples / path.name: path.read_bytes() for path in sources}
    edited = [str(path) for path, content in contents.items() if path.exists() and path.read_bytes() != content]
    if edited:
        raise HyReaError(f"Nothing was written, since these files would be overwritten: {', '.join(edited)}.")
    examples.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        path.write_bytes(content)
    print(
        f"The recipes are in {examples}. From {folder}, run:\n\n"
        "  llamafactory-cli train examples/hyrea_sft.yaml\n\n"
        "and then, under EasyR1 or under upstream verl:\n\n"
        "  python -m verl.trainer.main config=examples/hyrea_grpo.yaml\n"
        "  python -m verl.trainer.main_ppo --config-dir examples --config-name hyrea_grpo_verl"
    )
