import asyncio
import threading
import time

import pytest
import torch

from genprm.models import torch_hooks
from genprm.runtime import loop


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_every_part_is_done_once(three_threads):
    done = []
    torch_hooks.on_each_thread(lambda part, parts, work: done.extend(work[part::parts]), range(10))
    assert sorted(done) == list(range(10))


def test_a_part_that_fails_is_not_passed_over(three_threads):
    with pytest.raises(ZeroDivisionError):
        torch_hooks.on_each_thread(lambda part, parts: 1 / (parts - 1 - part))


def test_models_that_work_at_once_share_one_thread():
    def work():
        time.sleep(0.01)
        return threading.get_ident()

    async def several():
        return await asyncio.gather(*(loop.run_model("cpu", work) for _ in range(4)))

    assert len(set(loop.wait(several()))) == 1


def test_a_slow_load_holds_up_no_model_and_leaves_no_thread():
    ran = threading.Event()

    def load():
        assert ran.wait(30)
        return threading.current_thread()

    loading = loop.submit(loop.load_model(load))
    loop.wait(loop.run_model("cpu", ran.set))
    (thread := loading.result()).join(30)
    assert not thread.is_alive()
