import json
import socket
from pkgutil import resolve_name
from unittest.mock import patch

import pytest

import genprm
from benchmarks import gpu_check
from genprm.models import loading


def test_the_gpu_check_says_when_there_is_none(monkeypatch):
    monkeypatch.setattr(loading, "placement", lambda: ("cpu", "float32"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")  # so that it is put back
    monkeypatch.setattr("sys.argv", ["gpu_check"])
    with pytest.raises(genprm.GenprmError, match="no GPU"):
        gpu_check.main()


def test_the_gpu_checks_steps_run_on_a_cpu_with_no_network_and_leave_one_file(trains_here, tmp_path, monkeypatch):
    """Its steps on vLLM and TRL are among the tests of `make engines`."""

    def in_this_process(module, name, job):
        if name == "trl":
            raise RuntimeError("a fault")
        # As the command sets it. In bfloat16, transformers' own batching would look for a kernel on the hub.
        with patch("huggingface_hub.constants.HF_HUB_OFFLINE", module == "writing"):
            return resolve_name(f"benchmarks.{module}:{name}")(job)

    reached = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: reached.append(address) or 1 / 0)
    monkeypatch.setattr(gpu_check, "python_with_vllm", lambda: None)
    monkeypatch.setattr(gpu_check, "side", in_this_process)
    monkeypatch.setattr(loading, "release_memory", lambda: None)  # a collection takes long among all the tests
    gpu_check.check(tmp_path / "out/result.json", tiny=True)
    (file,) = (tmp_path / "out").iterdir()
    result = json.loads(file.read_text())
    others = {name: step.get("error") for name, step in result["steps"].items() if not step["ok"]}
    assert others == {"train on TRL": "a fault"} | dict.fromkeys(
        ["run out of memory", "judge on vLLM", "write on bare vLLM"]
    )
    assert list(result["leads"]) == ["writing, over generate", "writing, over continuous batching"] and not reached
