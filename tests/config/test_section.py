"""A changed default must not let a stage that was made with the old value pass for one made with the new."""

import json
from collections import ChainMap

from genprm.config import recipes, settings
from tests.helpers import ROOT


def test_a_new_default_is_part_of_the_fingerprint():
    class Sft(settings.Sft):
        rank: settings.Count = 64
        first_defaults = {"rank": 16}

    assert (Sft().essence(), Sft(rank=16).essence()) == ({"rank": 64}, {})


def test_no_default_changes_unless_its_first_value_is_declared():
    """Add a new setting to first_defaults.json. To change a default, put the old one in `first_defaults`."""
    frozen = json.loads((ROOT / "tests/config/first_defaults.json").read_text())
    sections = [value for _, value in recipes.FullRecipe() if isinstance(value, settings.Section)]
    sections += [inner for each in sections for _, inner in each if isinstance(inner, settings.Section)]
    for section in sections:
        kind = type(section)
        first = dict(ChainMap(*(frozen.get(base.__name__, {}) for base in kind.__mro__)))
        assert first.keys() >= section.model_dump(exclude=set(kind.operational)).keys()
        assert kind(**first).essence() == {}


def test_what_is_spelt_out_at_its_default_changes_no_fingerprint():
    teacher = settings.Teacher(prompts={"system": None}, votes=1)
    policy = settings.Policy(examples=[{"problem": "p", "solution": "s", "columns": {}}])
    assert (teacher.essence(), policy.essence()) == ({}, {"examples": [{"problem": "p", "solution": "s"}]})
    assert settings.Eval().essence() == {"ask_untrained": "best"}  # stored runs keep the first, by store/kept.toml
