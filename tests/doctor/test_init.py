"""`hyrea init`, which follows `hyrea doctor` on a new installation."""

from hyrea_plugins.utils.recipes import RECIPES
from tests.support.evaluating import hyrea


def test_init_writes_the_recipes_and_keeps_edits(tmp_path, capsys):
    folder = tmp_path / "new"
    assert hyrea("init", folder) == 0
    assert hyrea("init", folder) == 0  # nothing has been edited yet
    written = {path.name for path in (folder / "examples").iterdir()}
    assert written == {path.name for path in RECIPES.glob("[a-z]*")}

    recipe = folder / "examples" / "hyrea_sft.yaml"
    recipe.write_text("edited")
    assert hyrea("init", folder) == 1
    assert "hyrea_sft.yaml" in capsys.readouterr().err
    assert recipe.read_text() == "edited"
