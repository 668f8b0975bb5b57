"""A chat endpoint on loopback that answers after 500 ms, and times its clients. It prints its port."""

import asyncio
import json
import socket
import time

from aiohttp import web

_TEXT = "".join(
    f"Step {n}: This follows from the numbers in the problem, and its arithmetic holds.\nVerdict: correct\n\n"
    for n in (1, 2, 3)
)
_CHOICE = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": _TEXT}}
_USAGE = {"prompt_tokens": 200, "completion_tokens": 70, "total_tokens": 270}
_REPLY = json.dumps(
    {"id": "1", "object": "chat.completion", "created": 0, "model": "teacher", "choices": [_CHOICE], "usage": _USAGE}
)


def main() -> None:
    arrivals: list[float] = []

    async def complete(request: web.Request) -> web.Response:
        if (await request.json())["messages"]:  # Curator first probes for rate limits with no messages
            arrivals.append(time.time())
            await asyncio.sleep(0.5)
        return web.Response(text=_REPLY, content_type="application/json")

    async def tally(request: web.Request) -> web.Response:
        reply = web.json_response({"first": arrivals[0], "requests": len(arrivals)})
        arrivals.clear()
        return reply

    app, listener = web.Application(), socket.create_server(("127.0.0.1", 0), backlog=2048)
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/tally", tally)])
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, backlog=2048, access_log=None, print=None)


if __name__ == "__main__":
    main()
