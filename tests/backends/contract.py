"""What every backend must do, on a real model. A subclass supplies `client`, and says what its engine lacks."""

import asyncio
import os
from contextlib import contextmanager

import pytest

from genprm.backends.base import Request
from genprm.backends.spec import open_client, parse_spec
from genprm.config.settings import Engine, Judging, Prompts
from genprm.errors import GenprmError
from genprm.formats.base import WORDS
from genprm.formats.stepwise import Direct
from genprm.judges.stepwise import StepJudge
from genprm.records import say
from genprm.runtime import loop

FRANCE = (say("user", "What is the capital of France?"),)


@contextmanager
def opened(spec, cache, **engine):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GENPRM_CACHE", os.fspath(cache))
        client = open_client(parse_spec(spec), Engine(retries=0, **engine))
    try:
        loop.wait(client.start())
        yield client
    finally:
        loop.wait(client.close())


def ask(client, *requests):
    async def work():
        return await asyncio.gather(*map(client.complete, requests))

    return loop.wait(work())


class Contract:
    prefill = logprobs = True

    def test_a_reply_ends_by_itself_and_is_counted_and_stored(self, client):
        (reply,) = ask(client, request := Request(FRANCE, 60, temperature=0))
        assert ("Paris" in reply.text, reply.finish) == (True, "stop")
        assert reply.prompt_tokens > 10
        assert 1 < reply.completion_tokens < 60
        assert "<|im_end|>" not in reply.text
        assert client.stored(request) == reply

    def test_a_cut_off_reply_says_so(self, client):
        (reply,) = ask(client, Request(FRANCE, 3, temperature=0))
        assert (reply.finish, reply.completion_tokens) == ("length", 3)

    def test_a_stop_string_is_left_out(self, client):
        (reply,) = ask(client, Request(FRANCE, 60, temperature=0, stop=(" is",)))
        assert (reply.text, reply.finish) == ("The capital of France", "stop")

    def test_samples_differ(self, client):
        story = (say("user", "Tell me a story."),)
        replies = ask(client, *(Request(story, 16, temperature=1.0, sample=n) for n in range(4)))
        assert len({reply.text for reply in replies}) >= 3

    def test_concurrent_replies_go_to_their_own_requests(self, client):
        cities = {"Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid"}
        replies = ask(client, *(Request((say("user", f"What is the capital of {land}?"),), 12, 0) for land in cities))
        assert all(city in reply.text for city, reply in zip(cities.values(), replies, strict=True))

    def test_prefill_works_or_is_known_to_be_absent(self, client):
        assert loop.wait(client.can_prefill()) == self.prefill
        if self.prefill:
            (reply,) = ask(client, Request((*FRANCE, say("assistant", "The capital of France is")), 2, temperature=0))
            assert reply.text.startswith(" Paris")

    def test_probabilities_are_given_or_absent_never_made_up(self, client):
        (reply,) = ask(client, Request((say("user", "Is Paris in France?"),), 1, temperature=0, words=WORDS[::-1][:1]))
        assert len(reply.odds) == self.logprobs
        assert all(yes > 0 and no > 0 and yes + no <= 1 for _, yes, no in reply.odds)

    def test_it_can_carry_a_judge(self, client):
        judge = StepJudge(client, Direct(Prompts()), Judging(temperature=0))
        if self.prefill:
            assert judge.critique("What is 2 + 2?", ["2 + 2 = 4"]).steps[0].score_source == "logprobs"
        else:
            with pytest.raises(GenprmError, match="continues a reply"):
                judge.critique("What is 2 + 2?", ["2 + 2 = 4"])
