"""A changed default must not let a stage that was made with the old value pass for one made with the new."""

import json

from genprm.config import recipes, settings
from tests.helpers import ROOT


def test_a_new_default_is_part_of_the_fingerprint():
    class Sft(settings.Sft):
        rank: settings.Count = 64

    assert (Sft().essence(), Sft(rank=16).essence()) == ({"rank": 64}, {})


def test_every_setting_has_a_baseline():
    """After adding a setting, add its default to genprm/config/baselines.json. Never change a value that is there."""
    sections = {name: value for name, value in recipes.FullRecipe() if isinstance(value, settings.Section)}
    changed = {name: section.essence() for name, section in sections.items() if section.essence()}
    assert changed == {"eval": {"ask_untrained": "best"}}  # stored runs keep the old default, by store/kept.toml
    assert json.loads((ROOT / "genprm/config/baselines.json").read_text())["Sft"]["rank"] == 16
