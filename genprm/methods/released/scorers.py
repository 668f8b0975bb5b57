"""Each released judge's weights, input and formula, as its authors' card or code gives them."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen2Model, Qwen2PreTrainedModel

from genprm.errors import GenprmError, first_line
from genprm.models import loading


class QwenWeights(Qwen2PreTrainedModel):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        size, self.model = config.hidden_size, Qwen2Model(config)
        self.score = torch.nn.Sequential(torch.nn.Linear(size, size), torch.nn.ReLU(), torch.nn.Linear(size, 2))
        self.post_init()


class SkyworkWeights(Qwen2PreTrainedModel):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.model = Qwen2Model(config)
        self.v_head = torch.nn.ModuleDict({"summary": torch.nn.Linear(config.hidden_size, 1)})
        self.post_init()


class Scorer:
    """Gives each step's probability of being right, or None for a text that is too long."""

    weights: Any

    def __init__(self, name: str, device: str, dtype: str) -> None:
        try:
            self.tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self.model, report = loading.read_weights(self.weights, name, device, dtype=dtype)
        except (OSError, ValueError, RuntimeError) as error:
            raise GenprmError(f"Cannot load the released judge '{name}': {first_line(error)}") from error
        if report["missing_keys"]:
            raise GenprmError(f"{name} lacks '{min(report['missing_keys'])}', so it cannot give its authors' scores.")

    @torch.inference_mode()
    def __call__(self, problem: str, steps: list[str]) -> list[float] | None:
        ids, places = self.read(problem, steps)
        if len(ids) > self.model.config.max_position_embeddings:
            return None
        hidden = self.model.model(torch.tensor([ids], device=self.model.device), use_cache=False).last_hidden_state[0]
        return [float(self.score(hidden[of_step]).min()) for of_step in places]

    def read(self, problem: str, steps: list[str]) -> tuple[list[int], list[list[int]]]:
        """The token ids, and for each step the places that are scored."""
        raise NotImplementedError

    def score(self, hidden: torch.Tensor) -> Any:
        raise NotImplementedError


class Qwen(Scorer):
    weights = QwenWeights
    _MARK = "<extra_0>"
    _SYSTEM = r"Please reason step by step, and put your final answer within \boxed{}."  # it was trained with this

    def read(self, problem: str, steps: list[str]) -> tuple[list[int], list[list[int]]]:
        problem, *steps = (text.replace(self._MARK, "<extra 0>") for text in (problem, *steps))
        turns = {"system": self._SYSTEM, "user": problem, "assistant": "".join(step + self._MARK for step in steps)}
        chat = [{"role": role, "content": text} for role, text in turns.items()]
        ids = self.tokenizer.encode(self.tokenizer.apply_chat_template(chat, tokenize=False))
        mark = self.tokenizer.convert_tokens_to_ids(self._MARK)
        places = [[place] for place, token in enumerate(ids) if token == mark]
        if len(places) != len(steps):
            raise GenprmError(f"This judge's tokenizer has no token {self._MARK}, at which its head reads.")
        return ids, places

    def score(self, hidden: torch.Tensor) -> Any:
        return self.model.score(hidden).float().softmax(-1)[:, 1]


class Skywork(Scorer):
    """Its authors score every line. A step of several lines gets its lowest."""

    weights = SkyworkWeights

    def read(self, problem: str, steps: list[str]) -> tuple[list[int], list[list[int]]]:
        ids = self.tokenizer.encode(f"{self.tokenizer.bos_token or ''}{problem}\n")
        newline, places = self.tokenizer.encode("\n")[-1], list[list[int]]()
        for step in steps:
            places.append([])
            for line in [line for line in step.split("\n") if line] or [""]:
                ids += [*self.tokenizer.encode(line), newline]
                places[-1].append(len(ids) - 1)
        return ids, places

    def score(self, hidden: torch.Tensor) -> Any:
        return self.model.v_head["summary"](hidden).float().sigmoid()


class Shepherd(Scorer):
    """A plain language model, whose next word at each tag is + or -."""

    weights = AutoModelForCausalLM

    def read(self, problem: str, steps: list[str]) -> tuple[list[int], list[list[int]]]:
        text, ends = problem, list[int]()
        for number, step in enumerate(steps, 1):
            text += ("\n" if ends else " ") + f"Step {number}: {step} ки"
            ends.append(len(text) - 1)
        encoding = self.tokenizer(text)  # Cyrillic text can hold the tag too, so ours are found by their place
        return encoding["input_ids"], [[encoding.char_to_token(end)] for end in ends]

    def score(self, hidden: torch.Tensor) -> Any:
        signs = [self.tokenizer.encode(f"a {sign}", add_special_tokens=False)[-1] for sign in "+-"]
        return self.model.lm_head(hidden)[:, signs].float().softmax(-1)[:, 0]


SCORERS = {"qwen": Qwen, "skywork": Skywork, "shepherd": Shepherd}
