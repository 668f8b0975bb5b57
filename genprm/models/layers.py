"""Which linear layers can be swapped or adapted. Some models, such as Mamba, bypass a layer and read its weights."""

import inspect
import re
import sys
from functools import cache
from typing import Any

import torch


def bypassed_layers(model: Any) -> dict[str, torch.nn.Linear]:
    return {
        f"{path}.{name}".lstrip("."): layer
        for path, parent in model.named_modules()
        for name, layer in parent.named_children()
        if isinstance(layer, torch.nn.Linear) and name in _weights_read(type(parent).__module__)
    }


def replaceable_layers(model: Any) -> list[torch.nn.Linear]:
    bypassed = set(bypassed_layers(model).values())
    return [layer for layer in model.modules() if type(layer) is torch.nn.Linear and layer not in bypassed]


@cache
def _weights_read(module: str) -> set[str]:
    return set(re.findall(r"self\.(\w+)\.weight\b(?!\.(?:dtype|device))", inspect.getsource(sys.modules[module])))
