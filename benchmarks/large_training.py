"""LoRA on a 1.7B model beside TRL, with the top layers adapted as in the self-taught recipe."""

from benchmarks.harness import Options, Row
from benchmarks.training import compare

# It has the tokenizer of the quickstart's student, so the run's token rows suit it.
_SETTINGS = ["sft.model=HuggingFaceTB/SmolLM2-1.7B-Instruct", "sft.top_layers=4", "sft.dtype=fastest"]


def measure(options: Options) -> list[Row]:
    return [compare(options, "LoRA on the top 4 layers of a 1.7B model", _SETTINGS, 32, 3)]
