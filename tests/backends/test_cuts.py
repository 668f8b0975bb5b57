"""A server that cuts a prompt to its context, in each of the ways that Ollama has had. A token is four characters."""

import pytest

import genprm
from tests.helpers import chat_reply


def cutting(endpoint, context, kept, fingerprint="fp_ollama", listed=True):
    """Returns a list that notes, for each request, whether it was cut."""
    noted = []

    def answer(body):
        sizes = [4 + len(turn["content"]) // 4 for turn in body["messages"]]
        noted.append(sum(sizes) > context)
        while len(sizes) > 1 and sum(sizes) > context:
            del sizes[0]
        usage = {"prompt_tokens": sum(sizes) if sum(sizes) <= context else kept, "completion_tokens": 1}
        return chat_reply("Correct", usage=usage) | {"system_fingerprint": fingerprint}

    endpoint.answer = answer
    if listed:
        endpoint.routes["GET", "/api/ps"] = lambda raw: {
            "models": [{"name": "teacher:latest", "context_length": context}]
        }
    return noted


def critique(endpoint, problem, steps):
    """Sizes are in tokens."""
    with genprm.load_judge(endpoint.spec, format="dialogue", solve_first=False) as judge:
        return judge.critique("1234" * problem, [f"{n}" + "5678" * size for n, size in enumerate(steps)])


@pytest.mark.parametrize(
    ("context", "kept", "listed"), [(4096, 2050, False), (4096, 4096, True), (6000, 3002, False), (600, 302, True)]
)
@pytest.mark.parametrize(
    ("problem", "steps", "judged"),
    [(1.1, [0.01], 0), (0.4, [0.2] * 4, 2), (0.001, [0.3, 0.3, 0.6], 2), (0.3, [0.2, 0.2], 2)],
)
def test_what_ollama_cut_is_never_scored_and_the_rest_is(endpoint, context, kept, listed, problem, steps, judged):
    noted = cutting(endpoint, context, kept, listed=listed)
    found = critique(endpoint, round(problem * context), [round(size * context) for size in steps])
    assert found.status == ("too_long" if any(noted) else "ok")
    assert any(noted) == (judged < len(steps)) == (found.score is None)
    assert sum(step.verdict is not None for step in found.steps) == judged


def test_a_cut_reply_is_not_stored(endpoint):
    cutting(endpoint, 4096, 2050)
    assert "OLLAMA_CONTEXT_LENGTH" in critique(endpoint, 5000, [9]).detail
    cutting(endpoint, 8192, 4098)
    assert critique(endpoint, 5000, [9]).status == "ok"


def test_a_reply_that_pushed_the_prompt_out_is_never_scored(endpoint):
    cutting(endpoint, 4096, 2050)
    usage = {"prompt_tokens": 300, "completion_tokens": 5000}
    endpoint.answer = lambda body: chat_reply("Correct", usage=usage) | {"system_fingerprint": "fp_ollama"}
    assert critique(endpoint, 200, [9]).status == "too_long"


def test_on_any_server_a_count_that_falls_is_a_cut(endpoint):
    cutting(endpoint, 4096, 2050, fingerprint=None)
    assert critique(endpoint, 3000, [600, 600]).status == "too_long"
    assert len(endpoint.bodies) == 2
