"""The tables of formats, backends and guests. An entry is the name of a class, so it loads only when it is chosen."""

from pkgutil import resolve_name
from typing import Any

FORMATS = {
    "compact": "genprm.formats.stepwise:Compact",
    "genprm": "genprm.formats.stepwise:GenPrm",
    "thinkprm": "genprm.formats.whole:WholeFormat",
    "direct": "genprm.formats.stepwise:Direct",
    "dialogue": "genprm.formats.dialogue:Dialogue",
}

# By the scheme of a SPEC. Each is called with the SPEC, an adapter or None, and the engine's settings.
BACKENDS = {
    "openai": "genprm.backends.openai_batch:endpoint_backend",
    "files": "genprm.backends.files:FilesBackend",
    "vllm": "genprm.backends.vllm_engine:VllmBackend",
    "hf": "genprm.backends.engine.backend:TransformersBackend",
}

# All that the core knows of `methods/`, by kind and name. It runs with this table empty.
GUESTS = {
    ("section", "chunks"): "genprm.methods.stepwiser.settings:Chunks",
    ("section", "labels"): "genprm.methods.rollouts.settings:Labels",
    ("section", "active"): "genprm.methods.active.settings:Active",
    ("section", "prism"): "genprm.methods.heads.settings:Prism",
    ("section", "grpo"): "genprm.methods.grpo.settings:Grpo",
    ("section", "dpo"): "genprm.methods.dpo.settings:Dpo",
    ("section", "responses"): "genprm.methods.responses.settings:Responses",
    ("section", "learn"): "genprm.methods.policy.settings:Learn",
    ("objective", "discriminative"): "genprm.methods.heads.objective:Discriminative",
    ("objective", "prism"): "genprm.methods.heads.objective:PrismPairs",
    ("objective", "grpo"): "genprm.methods.stepwiser.objective:StepRewards",
    ("objective", "dpo"): "genprm.methods.dpo.objective:SampledCritiques",
    ("stages", "active"): "genprm.methods.active.stages:ActiveRun",
    ("stages", "responses"): "genprm.methods.responses.stages:ComparisonRun",
    ("pass", "chunks"): "genprm.methods.stepwiser.chunks:Chunking",
    ("pass", "labels"): "genprm.methods.rollouts.stage:Rollouts",
    ("figures", "responses"): "genprm.methods.responses.settings:FIGURES",
    ("reader", "comparison"): "genprm.methods.responses.pairs:read_pair",
    ("conclusion", "comparison"): "genprm.methods.responses.pairs:conclusion",
    ("format", "marked"): "genprm.methods.heads.marked:Marked",
    ("format", "rrm"): "genprm.methods.responses.formats:Rrm",
    ("format", "rm-r1"): "genprm.methods.responses.formats:RmR1",
    ("format", "grm"): "genprm.methods.responses.formats:Grm",
    ("format", "plus"): "genprm.methods.responses.formats:Summary",
    ("judge", "head"): "genprm.methods.heads.judge:open_head_judge",
    ("judge", "response"): "genprm.methods.responses.judges:open_response_judge",
    ("teacher", "replay"): "genprm.methods.replay.judge:ReplayJudge",
    ("teacher", "explaining"): "genprm.methods.explaining:ExplainingJudge",
    ("teacher", "outcomes"): "genprm.methods.heads.outcomes:OutcomeJudge",
    ("whole", "rechecks"): "genprm.methods.thinkprm:ThinkPrmJudge",
    ("whole", "same_turn"): "genprm.methods.same_turn:SameTurnJudge",
    ("scheme", "cascade"): "genprm.methods.cascade.judge",
    ("command", "cascade"): "genprm.methods.cascade.command:command",
    ("checkpoint", "released"): "genprm.methods.released.judge:opener",
    ("command", "train-policy"): "genprm.methods.policy.command:command",
}


def guest_names(kind: str) -> list[str]:
    return [name for of_kind, name in GUESTS if of_kind == kind]


def guest(kind: str, name: str) -> Any:
    return resolve_name(GUESTS[kind, name])


def guest_figures() -> dict[str, str]:
    """Their names as people read them. The first is a headline."""
    return {key: label for name in guest_names("figures") for key, label in guest("figures", name).items()}
