"""The layers below the adapter give a row the same output in every epoch, so it is computed once."""

from typing import Any

import torch

from genprm.training.packing import Pass, lengths

_MOST_BYTES = 2_000_000_000  # about 250,000 tokens of a 1.7B model in float32. Further rows are computed each time.


class LowerLayers:
    """For a decoder with plain attention, whose `layers` each take the output of the one before."""

    def __init__(self, layers: Any, count: int) -> None:
        self._layers, self._count = layers, count
        self._outputs: dict[bytes, torch.Tensor] = {}
        self._bytes = 0

    def call(self, model: Any, part: Pass) -> Any:
        sizes = lengths(part.rows)
        keys = [ids[:size].numpy().tobytes() for ids, size in zip(part.rows["input_ids"], sizes, strict=True)]
        places = [row[:size] for row, size in zip(part.places, sizes, strict=True)]
        layers = self._layers

        def keep(_: Any, inputs: Any) -> None:
            for key, row in zip(keys, places, strict=True):
                if key not in self._outputs and self._bytes < _MOST_BYTES:
                    self._outputs[key] = inputs[0].detach().flatten(0, 1)[row]
                    self._bytes += self._outputs[key].nbytes

        if not all(key in self._outputs for key in keys):
            with layers[self._count].register_forward_pre_hook(keep):
                return model(**part.arguments, use_cache=False)
        ids, first = part.arguments["input_ids"], self._outputs[keys[0]]
        hidden = first.new_zeros(ids.numel(), first.shape[1])
        for key, row in zip(keys, places, strict=True):
            hidden[row] = self._outputs[key]
        for layer in layers[: self._count]:  # they stay in the list, since a decoder may count its layers
            layer.forward = lambda *_, **__: hidden.view(*ids.shape, -1)
        try:
            return model(**part.arguments, use_cache=False)
        finally:
            for layer in layers[: self._count]:
                del layer.forward
