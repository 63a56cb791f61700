"""Uses a Baton server through the `ollama` package."""

import ollama
from tiny_model import CONTEXT, HELLO, MODEL, THINKS_IN_A_WINDOW, TOO_LONG, URL, Sky, failure, script

client = ollama.Client(host=URL)


def chat() -> None:
    whole = client.chat(MODEL, HELLO, think=True, logprobs=True, options=THINKS_IN_A_WINDOW)
    assert (whole.message.thinking, whole.message.content, whole.done_reason) == ("a", "b", "stop")
    assert "".join(token.token for token in whole.logprobs) == "a</think>b"
    lines = list(client.chat(MODEL, HELLO, stream=True, options=THINKS_IN_A_WINDOW))
    assert [(line.message.thinking, line.message.content) for line in lines] == [("a", ""), (None, "b"), (None, "")]
    assert lines[-1].eval_count == 11
    Sky.model_validate_json(client.chat(MODEL, HELLO, think=False, format=Sky.model_json_schema()).message.content)


def read(path: str) -> str:
    """Reads a file.

    Args:
        path: where it is
    """
    return f"the text of {path}"


def chat_with_tools() -> None:
    call = {"function": {"name": "read", "arguments": {"path": "a.rs"}}}
    result = {"role": "tool", "tool_name": "read", "content": read("a.rs")}
    history = [*HELLO, {"role": "assistant", "tool_calls": [call]}, result]
    requests = ((HELLO, None), (HELLO, [read]), (history, [read]))
    counts = [
        client.chat(MODEL, turns, tools=tools, options=script("a")).prompt_eval_count for turns, tools in requests
    ]
    assert counts[0] < counts[1] < counts[2]


def generate() -> None:
    first = client.generate(MODEL, "Hello", options=THINKS_IN_A_WINDOW)
    second = client.generate(MODEL, "Go on", context=first.context, options=THINKS_IN_A_WINDOW)
    assert (first.thinking, first.response) == (second.thinking, second.response) == ("a", "b")
    assert second.context[: len(first.context)] == first.context
    assert client.embed(MODEL, ["Hello"]).embeddings[0] == client.embeddings(MODEL, "Hello").embedding
    assert failure(ollama.ResponseError, lambda: client.generate("nothing", "Hello")).status_code == 404
    assert failure(ollama.ResponseError, lambda: list(client.generate(MODEL, TOO_LONG, stream=True))).status_code == 400


def models() -> None:
    [running] = client.ps().models
    assert (running.model, running.context_length) == ("qwen3:latest", CONTEXT)
    assert client.create("terse", from_=MODEL, system="Be brief.", parameters={"top_k": 7}).status == "success"
    assert client.copy("terse", "twin").status == client.delete("terse").status == "success"
    assert [model.model for model in client.list().models] == ["qwen3:latest", "twin:latest"]
    shown = client.show("twin")
    assert (shown.parameters.split(), shown.details.family) == (["top_k", "7"], "qwen3")
    assert shown.capabilities == ["completion", "thinking"]


for check in (chat, chat_with_tools, generate, models):
    check()
