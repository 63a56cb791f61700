"""What the scripts share: the server's address, and ways to steer the tiny random model that it runs."""

import sys
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

URL = sys.argv[1]
MODEL = "qwen3"
CONTEXT = 1024
TOO_LONG = "~" * 2000
HELLO: Any = [{"role": "user", "content": "Hello"}]
ARGUMENTS = {"path": "a.rs"}
PARAMETERS: dict[str, Any] = {"type": "object", "properties": {"path": {"const": "a.rs"}}, "required": ["path"]}

VOCABULARY = 384
END_TOKEN = 2

E = TypeVar("E", bound=Exception)


class Sky(BaseModel):
    colour: Literal["blue", "grey"]


def script(text: str) -> dict[str, Any]:
    """Sampling that makes the model write `text` and end. Its characters are printable ASCII, each used once."""
    bias = dict.fromkeys(map(str, range(VOCABULARY)), -100)
    tokens = [ord(character) - ord("!") + 3 for character in text] + [END_TOKEN]
    bias |= {str(token): 100 - 190 // len(tokens) * place for place, token in enumerate(tokens)}
    return {"temperature": 0, "logit_bias": bias, "presence_penalty": 100, "frequency_penalty": 100}


THINKS_THEN_ANSWERS = script("a</think>b")
# For the APIs whose penalties count a window: one that holds only the tabs that end the prompt.
THINKS_IN_A_WINDOW = THINKS_THEN_ANSWERS | {"repeat_last_n": 10}


def failure(kind: type[E], action: Callable[[], object]) -> E:
    """The error of this kind that an action must raise."""
    try:
        action()
    except kind as error:
        return error
    raise AssertionError(f"expected {kind.__name__}")
