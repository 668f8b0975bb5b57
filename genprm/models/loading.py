"""Where a model's files are, what identifies them, and where it should run."""

import gc
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from genprm.errors import GenprmError, first_line
from genprm.models.tokens import Encoder
from genprm.records import Json, digest, file_hash
from genprm.runtime import host, progress


@cache
def config_file(name: str) -> Path:
    """A model's config.json, downloaded if need be. This is the cheap test that a model exists."""
    if Path(name).is_dir():
        if not (Path(name) / "config.json").is_file():
            raise GenprmError(
                f"{name} holds no config.json, so it is not a model. To start from a judge that genprm trained, name "
                "its base model, or the folder that `genprm export --what merged` writes."
            )
        return Path(name) / "config.json"
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "config.json"))
    except (OSError, ValueError) as error:
        raise GenprmError(
            f"Model '{name}' is not a folder here and cannot be fetched from the Hugging Face hub. Check the spelling; "
            f"a gated or private model needs HF_TOKEN. ({first_line(error)})"
        ) from error


def full_name(name: str) -> str:
    """A name that stands for the same model in any working folder."""
    return str(Path(name).resolve()) if Path(name).is_dir() else name


def folder_stamp(folder: Path) -> str:
    """Changes when a model or judge folder does. Files over 256 MB count by size and time, since hashing is slow."""
    files = [path for path in sorted(folder.iterdir()) if path.is_file() and path.suffix != ".md"]
    return digest([(path.name, _file_stamp(path)) for path in files])


def _file_stamp(path: Path) -> object:
    stat = path.stat()
    if stat.st_size > 2**28:
        return stat.st_size, stat.st_mtime_ns
    if time.time() - max(stat.st_mtime, stat.st_ctime) < 3:  # a coarse clock may give the next write the same time
        return file_hash(path)
    return _hash_once(path.absolute(), (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@cache
def _hash_once(path: Path, version: tuple[int, ...]) -> str:
    """A command asks for its model's stamp dozens of times."""
    return file_hash(path)


def weights_identity(name: str, adapter: Path | None) -> list[str]:
    """A hub model counts by its commit, a folder and an adapter by their contents."""
    folder = config_file(name).parent
    identity = [folder_stamp(folder)] if Path(name).is_dir() else [name, folder.name]
    if adapter:
        settings = json.loads((adapter / "adapter_config.json").read_text(encoding="utf-8"))
        settings = {
            key: sorted(map(str, value)) if isinstance(value, list) else value for key, value in settings.items()
        }
        identity += [file_hash(adapter / "adapter_model.safetensors"), digest(settings)]
    return identity


def has_nvidia_gpu() -> bool:
    """A quick guess that loads no library."""
    return shutil.which("nvidia-smi") is not None and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def _why_no_gpu() -> str:
    import torch

    if torch.version.cuda is None:
        return "This PyTorch is built without CUDA: install a CUDA build."
    return (
        f"This PyTorch is built for CUDA {torch.version.cuda}: see that nvidia-smi shows a GPU, and that version or a "
        "later one (CUDA 13 needs driver 580). If not, update the driver, or install a PyTorch for your CUDA."
    )


def placement(device: str = "auto", dtype: str = "auto") -> tuple[str, str]:
    """Resolve "auto". bfloat16 is four times as fast as float32 on a processor that has it, else far slower."""
    import torch

    from genprm.models import torch_hooks

    if dtype == "int8":
        if device not in ("auto", "cpu"):
            raise GenprmError(f"dtype=int8 runs on a CPU, not on {device}. Set dtype=auto, or device=cpu.")
        if not torch_hooks.has_int8():
            raise GenprmError("dtype=int8 needs an x86 processor with AVX2; this is none. Set dtype=auto.")
        return "cpu", "int8"
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        if device == "cpu" and has_nvidia_gpu():
            progress.warn(f"This machine has an NVIDIA GPU, but the model runs on its CPU. {_why_no_gpu()}")
    elif device.startswith("cuda") and not torch.cuda.is_available():
        raise GenprmError(f"device is 'cuda', but PyTorch sees no GPU. {_why_no_gpu()} Or leave device out.")
    if dtype == "fastest" and device == "cpu" and torch_hooks.has_int8():
        return device, "int8"
    if dtype in ("auto", "fastest"):
        if device == "cpu":
            native = torch_hooks.has_bfloat16() or torch_hooks.has_amx()
        elif device == "mps":
            native = torch.backends.mps.is_macos_or_newer(14, 0)
        else:
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        dtype = "bfloat16" if native else "float32"
    return device, dtype


def floating(dtype: str) -> str:
    """The type to load a model in. With int8, that is the type of everything but the matrix products."""
    return placement("cpu")[1] if dtype == "int8" else dtype


def load_encoder(name: str, template_args: Json | None = None, adapter: Path | None = None) -> Encoder:
    from transformers import AutoTokenizer

    config_file(name)
    tokenizer = AutoTokenizer.from_pretrained(name)
    if not tokenizer.chat_template:
        progress.warn(f"{name} has no chat template, so it gets plain turns. Until it is trained, expect poor replies.")
    return Encoder(tokenizer, template_args, trained=((adapter or Path(name)) / "genprm.json").is_file())


@contextmanager
def _needing_room(name: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "out of memory" not in first_line(error):  # torch has several types for it
            raise
        raise GenprmError(
            f"The GPU has no room for {name}. End other programs that use it (see nvidia-smi), or use a smaller model."
        ) from error


def read_weights(kind: Any, name: str, device: str, **options: Any) -> tuple[Any, Json]:
    """The model, and a report of the weights that did not match. It runs no code from the hub.

    On a GPU, transformers would otherwise fetch kernels from there, even for a local model, and fail offline.
    """
    import torch

    host.prepare_for_a_model()
    if device.startswith("cuda"):  # cuDNN builds its attention anew for each shape, and ours seldom repeat
        torch.backends.cuda.enable_cudnn_sdp(False)
    with _needing_room(name):
        return kind.from_pretrained(
            name, device_map=device, output_loading_info=True, trust_remote_code=False, use_kernels=False, **options
        )


def load_model(
    name: str, dtype: str, adapter: Path | None = None, device: str = "cpu", head: bool = False, rounding: Any = None
) -> Any:
    """Load a causal language model, with the adapter, if any, merged into its weights.

    With `head` it gives one number for each token, in float32. A new head starts at 0, which is a score of one half.
    A model that is to run in int8 is not widened to float32 yet: for 3B parameters that would take 12 GB.
    `rounding` is a quantization config of transformers.
    """
    from transformers import AutoConfig

    options = {"num_labels": 1, "classifier_dropout": 0.0} if head else {}
    if dtype == "int8":
        dtype = "auto" if floating(dtype) == "float32" else floating(dtype)
    try:
        config = AutoConfig.from_pretrained(name)
        config.update(options)
        kind = _scorer(config) if head else _writer(config)
        model, report = read_weights(kind, name, device, config=config, dtype=dtype, quantization_config=rounding)
    except (OSError, ValueError) as error:
        raise GenprmError(f"Cannot load '{name}' as a causal language model: {first_line(error)}") from error
    if head:
        if trained := [key for key in report["unexpected_keys"] if key.startswith(("score.", "v_head."))]:
            raise GenprmError(
                f"{name} has a head of its own ('{min(trained)}'), which training would replace with zeros. Train from "
                "its base model; to measure it as it is, name it in eval.baselines."
            )
        layer = model.score if hasattr(model, "score") else model.classifier
        layer.float().register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        for weight in layer.parameters() if report["missing_keys"] else ():
            weight.data.zero_()
    if adapter:
        from peft import PeftModel

        check_adapter(name, adapter)
        with _needing_room(name):
            model = PeftModel.from_pretrained(model, adapter).merge_and_unload()
    return model


def save_model(model: Any, folder: Path, **options: Any) -> None:
    """safetensors writes for the owner alone. Another account may serve the judge, so the umask decides."""
    model.save_pretrained(folder, **options)
    for weights in folder.glob("*.safetensors"):
        with suppress(OSError):  # some mounts have no modes
            shutil.copymode(next(folder.glob("*config.json")), weights)


def skeleton(name: str) -> Any:
    """The model's layers, with no weights."""
    import torch
    from transformers import AutoConfig

    try:
        config = AutoConfig.from_pretrained(name)
        with torch.device("meta"):
            return _writer(config).from_config(config)
    except (OSError, ValueError) as error:
        raise GenprmError(f"Cannot load '{name}' as a causal language model: {first_line(error)}") from error


def _writer(config: Any) -> Any:
    """Some models that also see pictures, such as Mistral Small 3, are listed only as that."""
    import transformers as library

    text_only = type(config) in library.MODEL_FOR_CAUSAL_LM_MAPPING
    if not text_only and type(config) in library.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return library.AutoModelForImageTextToText
    return library.AutoModelForCausalLM


def _scorer(config: Any) -> Any:
    """A family with no token classifier in transformers, such as OLMo 2 or Granite, gets the generic one."""
    import transformers as library
    from transformers.modeling_layers import GenericForTokenClassification

    if type(config) in library.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING:
        return library.AutoModelForTokenClassification
    writer = library.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    if writer is None:
        raise ValueError(f"a {config.model_type} model cannot take a scalar head")
    family = next(kind for kind in writer.__mro__ if kind.__name__.endswith("PreTrainedModel"))
    name = family.__name__.replace("PreTrainedModel", "ForTokenClassification")
    members = {"base_model_prefix": writer.base_model_prefix, "__module__": family.__module__}
    return type(name, (GenericForTokenClassification, family), members)


def release_memory() -> None:
    """After a model is dropped, so that the next stage does not run beside its remains."""
    import torch

    gc.collect()
    host.trim_heap()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def check_adapter(name: str, adapter: Path) -> None:
    """Refuse an adapter that does not fit. peft and vLLM would skip its weights and let the base model answer."""
    from safetensors import safe_open

    modules = dict(skeleton(name).named_modules())
    with safe_open(adapter / "adapter_model.safetensors", "pt") as weights:
        shapes = {key: weights.get_slice(key).get_shape() for key in list(weights.keys()) if ".lora_A." in key}
    strays = []
    for key, shape in shapes.items():
        layer = modules.get(key.removeprefix("base_model.model.").split(".lora_A.")[0].replace(".base_layer", ""))
        # GPT-2's layers call their input width nx. A mixture's experts and router hold bare weights, and have neither.
        width = getattr(layer, "in_features", getattr(layer, "nx", shape[1]))
        if layer is None or width != shape[1]:
            strays.append(key)
    if strays or not shapes:
        example = f"'{strays[0]}' matches no layer" if strays else "it holds no LoRA weights"
        raise GenprmError(f"The adapter in {adapter} does not fit {name}: {example}. Was it trained on another model?")
