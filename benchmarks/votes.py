"""Best-of-16 with 8 votes: our contest, beside all votes on all steps of all candidates."""

import asyncio
from itertools import islice
from statistics import fmean

from benchmarks.harness import Json, Options, Row, serve_sides, side
from genprm.answers.grading import Grader
from genprm.backends.spec import open_client, parse_spec
from genprm.config.recipes import load_recipe
from genprm.config.settings import Judging
from genprm.judges.base import rank_of
from genprm.judges.resolve import open_judge
from genprm.records import Solution
from genprm.runtime import loop, progress
from genprm.sampling.policy import policy_request, solution_from
from genprm.sources.reader import Reader, graded


def _pools(count: int) -> list[list[Solution]]:
    recipe = load_recipe("quickstart")
    client = open_client(parse_spec(recipe.policy.model), recipe.policy)
    problems = list(islice(Reader(recipe.data.test_source, recipe.data), count))

    async def pool(problem: Solution) -> list[Solution]:
        requests = [policy_request(recipe.policy, problem, n, False) for n in range(16)]
        replies = await asyncio.gather(*map(client.complete, requests))
        return [row for n, reply in enumerate(replies) if (row := solution_from(problem, n, reply, "auto"))]

    with Grader() as grader:
        pools = [[graded(row, grader) for row in rows] for _, rows in loop.in_order(pool, problems, 8)]
    loop.wait(client.close())
    return pools


def both(job: Json) -> Json:
    """The baseline runs second, so it takes the votes that were cast already from the cache; it counts them all."""
    pools = _pools(job["problems"])
    with open_judge(job["judge"], Judging(votes=8)) as judge:
        assert judge.client
        picks = [pool[best] for pool, (best, _) in loop.in_order(judge.contest, pools, 8)]
        generated = judge.client.generated
        with progress.track("All votes", sum(map(len, pools))) as advance:
            found = (done[1] for done in judge.assess_all([row for pool in pools for row in pool], True, advance))
    full = [list(islice(found, len(pool))) for pool in pools]
    tops = [
        [
            row
            for row, critique in zip(pool, critiques, strict=True)
            if rank_of(critique) == max(map(rank_of, critiques))
        ]
        for pool, critiques in zip(pools, full, strict=True)
    ]
    return {
        "ours": [generated, sum(bool(row.correct) for row in picks)],
        "all": [
            sum(c.tokens for critiques in full for c in critiques),
            sum(fmean(bool(r.correct) for r in top) for top in tops),
        ],
    }


def measure(options: Options) -> list[Row]:
    problems = options.count(10)
    result = side("votes", "both", {"problems": problems, "judge": str(options.run)})
    (tokens, right), (all_tokens, all_right) = result["ours"], result["all"]
    return [
        Row(
            f"Best-of-16 with 8 votes, {problems} problems",
            f"all votes on all steps: {all_tokens:,} tokens, {all_right:g} picks right",
            f"{tokens:,} tokens, {right} picks right",
            f"{tokens / all_tokens:.0%} of the tokens",
            "33%, as often right",
            3 * tokens <= all_tokens and right >= all_right,
        )
    ]


if __name__ == "__main__":
    serve_sides(both)
