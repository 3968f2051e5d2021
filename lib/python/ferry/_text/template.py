"""Chat templates, in a sandbox, with what they expect of transformers."""

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2.sandbox

from .._abi import Error

Messages = Sequence[Mapping[str, Any]]


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


class Template:
    def __init__(self, source: str, named_tokens: Mapping[str, str], reasoning: bool | None = None) -> None:
        self.source = source
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
        environment.globals.update(named_tokens, tools=None, documents=None, add_generation_prompt=True)
        environment.globals.update(raise_exception=_refuse)
        if reasoning is not None:
            if "thinking" not in source:
                raise Error("the chat template has no switch for reasoning")
            environment.globals.update(enable_thinking=reasoning, thinking=reasoning)
        # These tags only mark text for training.
        plain = re.sub(
            r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})", lambda m: m[1] + ("endif" if m[2] else "if 1") + m[3], source
        )
        try:
            self._compiled = environment.from_string(plain)
        except jinja2.TemplateError as error:
            raise Error(f"the chat template: {error}") from error

    def render(self, messages: Messages, now: datetime.datetime) -> str:
        try:
            return str(self._compiled.render(messages=messages, strftime_now=now.strftime))
        except Exception as error:  # a template is a program
            raise Error(f"the chat template: {error}") from error
