"""Settings of the whole process. They are changed in genprm's own processes, and never in a program that imports it."""

import atexit
import ctypes
import gc
import logging
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "VLLM_NO_USAGE_STATS": "1", "RAY_USAGE_STATS_ENABLED": "0"}
_DEFAULTS = {
    "TRANSFORMERS_VERBOSITY": "error",
    "DATASETS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    # By default a thread that waits for another spins for milliseconds. Beside a busy program, it so holds the core
    # that the other needs, and all work takes four times as long or more. A short spin is as fast on an idle machine.
    "GOMP_SPINCOUNT": "1000",
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages, from which weights are read faster
    # On a processor with bfloat16, bitsandbytes would fetch code from the hub whenever peft imports it.
    "LOCAL_KERNELS": f"kernels-community/quantization-bitsandbytes={os.devnull}",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # a fork would copy our threads' locks
}
_ours = False


def _environment() -> dict[str, str]:
    defaults = {name: value for name, value in _DEFAULTS.items() if name not in os.environ}
    if "OMP_WAIT_POLICY" in os.environ:  # which our spin count would overrule
        defaults.pop("GOMP_SPINCOUNT", None)
    return defaults | _NO_TELEMETRY


def configure_process() -> None:
    """Turn off the libraries' telemetry, and their chatter unless the user asked for it. Children inherit this."""
    global _ours
    if not _ours:
        atexit.register(gc.freeze)  # or the exit spends seconds on collecting what torch and transformers imported
    _ours = True
    os.environ.update(_environment())
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)  # it would say that it lacks that code
    warnings.filterwarnings("ignore", "Could not find a config file in", UserWarning)  # peft, at each save when offline
    warnings.filterwarnings("ignore", "fan_in_fan_out is set to False", UserWarning)  # peft sets it itself, for GPT-2
    warnings.filterwarnings("ignore", "thp madvise", UserWarning)  # torch, on a system without huge pages
    # The new names are missing from the older releases of transformers that we support.
    warnings.filterwarnings("ignore", r"`(past_key_values|\w*gradient_checkpointing)` is deprecated", FutureWarning)


@contextmanager
def starting_children() -> Iterator[None]:
    """For a library that starts processes for us, and takes their settings from the environment alone."""
    changes = _environment()
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def prepare_for_a_model() -> None:
    if not _ours:
        return
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    # glibc returns each large tensor to the system, and the next one faults its pages in again, which is slow.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(-3, 256 << 20)  # M_MMAP_THRESHOLD
        mallopt(-1, 512 << 20)  # M_TRIM_THRESHOLD
        mallopt(-8, 1)  # M_ARENA_MAX: other threads' arenas hold no block over 64 MB


def trim_heap() -> None:
    """Return freed memory to the system. This changes no setting, so it is done in any process."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
