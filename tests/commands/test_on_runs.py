from pathlib import Path

from tests.helpers import lines_of


def test_a_folder_goes_on_with_its_own_settings(cli, small_run):
    cli("data", *small_run)
    assert "Labels consulted: 20" in cli("teacher", "run").err
    assert "data.label_count was None" in cli("data", "run", "data.label_count=10").err
    assert "Labels consulted: 20" in cli("teacher", "run/recipes/0001.json").err
    cli("data", "run", "data.label_count=12", "--out", "other")
    listed = cli("runs", "run", "other")
    assert [(row["teacher"], row["labels_kept"]) for row in lines_of(listed.out)] == [("calculator", 20), (None, None)]
    assert ["data.label_count", "null", "12"] in [line.split() for line in listed.err.splitlines()]
    for file in Path("run/recipes").iterdir():
        file.unlink()
    assert "holds no stored settings" in cli("teacher", "run", code=2).err
