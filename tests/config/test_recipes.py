import subprocess
import sys

import pytest

from genprm.config.recipes import load_recipe
from genprm.errors import GenprmError
from tests.helpers import ROOT, write_jsonl


def test_overrides_are_typed_and_an_empty_one_restores_the_default():
    recipe = load_recipe(
        "quickstart",
        [
            "sft.epochs=2",
            "data.label_count=",
            "eval.benchmarks=[a.json,b/c:d]",
            "teacher.model=openai:m@http://127.0.0.1:1/v1",
        ],
    )
    assert (recipe.sft.epochs, recipe.data.label_count, recipe.eval.benchmarks) == (2, None, ["a.json", "b/c:d"])
    assert recipe.teacher.model == "openai:m@http://127.0.0.1:1/v1"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[sft]\nrank = 8\nlerning_rate = 1",
            r"line 3: Unknown setting 'sft.lerning_rate'. Did you mean 'sft.learning_rate'",
        ),
        ("epochs = 1", "Did you mean 'sft.epochs'"),
        ("[data]\nlabel_fraction = 5", "line 2: data.label_fraction.*less than or equal to 1"),
        ("[sft]\nrank = true", "sft.rank"),
        ("[teacher]\nmax_cost = 5", "price_input"),
        ("[eval]\ntarget_fpr = 0.1", "validation_problems"),
        ("version = 2", "version 2"),
        ("[sft", "not valid TOML"),
    ],
)
def test_a_bad_recipe_names_its_fault(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(GenprmError, match=message):
        load_recipe("mine.toml")


@pytest.mark.parametrize("name", ["agents", "logic"])
def test_a_recipe_that_no_small_teacher_can_teach_has_no_default_one(cli, name):
    assert "Name one, as in teacher.model=" in cli("run", name, code=2).err
    assert load_recipe(name, ["teacher.model=openai:m"]).teacher.model == "openai:m"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows(tmp_path, encoding):
    text = (ROOT / "pipelines/quickstart.toml").read_text()
    (tmp_path / "mine.toml").write_text(text, encoding=encoding, newline="\r\n")
    assert load_recipe("mine.toml") == load_recipe("quickstart")


@pytest.mark.parametrize("name", ["api_key", "api_key_env", "engine_args.hf_token", "extra_body.api_key"])
def test_a_key_typed_as_a_setting_is_not_echoed(cli, name):
    assert "sk-secret" not in cli("run", f"teacher.{name}=sk-secret", code=2).err


def test_a_recipe_error_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "genprm", "run", "sft.epoch=1"]
    result = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 2
    assert not imported & {"torch", "transformers", "numpy", "openai", "rich", "jsonlines", "filelock", "genprm.models"}


def test_the_agents_recipe_never_speaks_of_maths(cli, endpoint, tiny, tmp_path):
    call = {"id": "1", "function": {"name": "refund", "arguments": "{}"}}
    acts = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": "done"}]
    rows = [{"messages": [{"role": "user", "content": f"Order {n}"}, *acts], "reward": n % 2} for n in range(4)]
    write_jsonl(tmp_path / "runs.jsonl", rows)
    endpoint.answer = lambda body: "wrong" if "Order 2" in str(body) else "correct"
    cli("data", "agents", "data.test_problems=0", f"teacher.model={endpoint.spec}", f"sft.model={tiny()}")
    assert "Labels kept: 3" in cli("teacher", "data/runs/agents").err
    assert not any(word in str(endpoint.bodies).lower() for word in ("solution", "problem", "student", "solve"))
