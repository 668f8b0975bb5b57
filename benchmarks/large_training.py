"""LoRA on the 1B model beside TRL and the machine's limit, with the adapter of the distil recipe."""

from itertools import groupby

from benchmarks.harness import Json, Options, Row, side
from benchmarks.limit import distinct_tokens
from benchmarks.training import compare, run_rows
from genprm.config.recipes import load_recipe
from genprm.judges.card import JudgeCard
from genprm.models import loading
from genprm.models.tokens import IGNORE, Encoder
from genprm.store.folders import read_rows

_SHARED = ("model", "dtype", "top_layers", "rank", "alpha", "batch_size")


def _encoded_again(row: Json, old: Encoder, new: Encoder) -> Json:
    """The same text for another tokenizer, with the same parts of it trained."""
    ids, labels = list[int](), list[int]()
    pairs = zip(row["input_ids"], row["labels"], strict=True)
    for trained, part in groupby(pairs, key=lambda pair: pair[1] != IGNORE):
        tokens = new.text(old.decode([token for token, _ in part]))
        ids += tokens
        labels += tokens if trained else [IGNORE] * len(tokens)
    return {"input_ids": ids, "labels": labels}


def least_seconds(machine: Json, rows: list[Json], adapted: float) -> float:
    """Each distinct token goes through all layers, and back through the `adapted` share of them.

    A trained token also goes both ways through the output layer.
    """
    tokens = distinct_tokens([{"prompt": row["input_ids"], "written": 0} for row in rows])
    trained = sum(label != IGNORE for row in rows for label in row["labels"])
    weights = tokens * machine["in_layers"] * (1 + adapted) + 2 * trained * machine["in_head"]
    return float(2 * weights / machine["operations"])


def measure(options: Options) -> list[Row]:
    sft = load_recipe("distil").sft
    old, new = map(loading.load_encoder, [JudgeCard.read(options.run / "judge").base, sft.model])
    rows = [_encoded_again(row, old, new) for row in run_rows(options)]
    settings = [f"sft.{name}={getattr(sft, name)}" for name in _SHARED]
    beside_trl, seconds = compare(options, f"LoRA on the top {sft.top_layers} layers of the 1B", settings, rows, 32, 4)
    machine, depth = side("large", "limit", {"judge": "bundled:small"}), len(loading.skeleton(sft.model).model.layers)
    least = least_seconds(machine, list(read_rows(options.scratch / "rows.jsonl")), (sft.top_layers or depth) / depth)
    limit = f"the limit, {least:.0f} s of products at {machine['operations'] / 1e9:.0f} GOPS"
    return [beside_trl, Row("The same", limit, f"{seconds:.0f} s", f"{least / seconds:.0%}", "", None)]
