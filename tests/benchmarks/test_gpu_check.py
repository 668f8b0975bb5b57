import pytest

import genprm
from benchmarks import gpu_check
from genprm.models import loading


def test_the_gpu_check_says_when_there_is_none(monkeypatch):
    monkeypatch.setattr(loading, "placement", lambda: ("cpu", "float32"))
    monkeypatch.setattr("sys.argv", ["gpu_check"])
    with pytest.raises(genprm.GenprmError, match="no GPU"):
        gpu_check.main()


def test_the_gpu_checks_steps_run_on_a_cpu(tiny, trains_here, tmp_path, monkeypatch):
    """Its steps on vLLM are among the tests of `make engines`. Here they fail, and that must be said."""
    monkeypatch.setattr(gpu_check, "python_with_vllm", lambda: None)
    small = [f"sft.model={tiny()}", "sft.format=direct", "data.label_count=12", "sft.epochs=2", "data.test_problems=2"]
    steps = gpu_check.check(tmp_path, small)["steps"]
    assert [step["ok"] for step in steps.values()] == [True] * 3 + [False] * 3
    assert steps["judge on vLLM"]["error"] == "vLLM is not installed"
