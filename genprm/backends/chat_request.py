"""Write the body of a chat completion's request. No I/O."""

from genprm.backends.base import Request
from genprm.config.settings import Engine
from genprm.models.tokens import ASKS
from genprm.records import Json


def request_body(request: Request, engine: Engine) -> Json:
    """Only what is set, and nothing that depends on the server."""
    variables = {name: value for name, value in engine.template_args.items() if name != ASKS}
    body: Json = {
        "messages": [message.to_chat() for message in request.messages],
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "top_k": request.top_k,
        "stop": list(request.stop) or None,
        "seed": None if request.seed is None else request.random_seed,
        "chat_template_kwargs": variables or None,  # as vLLM's server and llama-server take them
    }
    if request.words:
        body |= {"logprobs": True, "top_logprobs": 20 if request.max_tokens == 1 else 5}
    if request.messages[-1].role == "assistant":
        body |= {"continue_final_message": not request.new_turn, "add_generation_prompt": request.new_turn}
    return {name: value for name, value in body.items() if value is not None}
