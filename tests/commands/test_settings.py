import re

from genprm.config.recipes import FullRecipe, load_recipe
from genprm.config.section import Section
from tests.helpers import ROOT


def keys_of(section, prefix=""):
    for name, value in section:
        yield from keys_of(value, f"{prefix}{name}.") if isinstance(value, Section) else [prefix + name]


def test_the_manual_has_the_same_tables(cli):
    """After changing a setting, run `genprm settings > docs/settings.md`."""
    assert cli("settings").out == (ROOT / "docs/settings.md").read_text()


def test_each_setting_is_described_once_with_a_default_that_can_be_typed(cli, tmp_path):
    (tmp_path / "plain.toml").write_text("version = 1")
    for name, section in FullRecipe():
        if not isinstance(section, Section):
            continue
        text = cli("settings", name).out
        rows = re.findall(r"^`(\S+)` \| (?:`([^`]*)`|unset).* \| (.*)$", text, re.MULTILINE)
        assert sorted(key for key, _, _ in rows) == sorted(key.removeprefix("prompts.") for key in keys_of(section))
        assert all(meaning not in ("", "None") for _, _, meaning in rows)
        typed = [f"{name}.{key}={default}" for key, default, _ in rows if default]
        assert load_recipe("plain.toml", typed) == FullRecipe()


def test_a_misspelt_section(cli):
    assert "Did you mean 'teacher'" in cli("settings", "techer", code=2).err
