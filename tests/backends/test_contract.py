import sys
from pathlib import Path

import pytest

from tests.backends.contract import Contract, opened
from tests.helpers import SMOL, real_server


class TestTransformers(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def client(cls, tmp_path_factory):
        with opened(f"hf:{SMOL}", tmp_path_factory.mktemp("cache")) as client:
            yield client


class TestTransformersServe(Contract):
    prefill = logprobs = False

    @pytest.fixture(scope="class")
    @classmethod
    def client(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("serve")
        command = [Path(sys.executable).with_name("transformers"), "serve", SMOL, "--device", "cpu"]
        command += ["--dtype", "float32"]  # the weights' own bfloat16 is very slow on most processors
        with (
            real_server(command, folder / "log") as url,
            opened(f"openai:{SMOL}@{url}", folder) as client,
        ):
            yield client
