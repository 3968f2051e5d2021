"""Text in and streamed text out, with the model's own tokenizer and chat template. Needs the extra `ferry[text]`."""

import os
import threading
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from . import Decoder, Error, OutOfMemory, Sampling, read_model_info
from ._job import Job
from ._text import files
from ._text.formats import template_of_family
from ._text.gguf_tokenizer import is_gguf, read_gguf_settings
from ._text.prompt import encode_messages, encode_text
from ._text.settings import read_settings
from ._text.template import Messages, Template
from ._text.vocabulary import Vocabulary

__all__ = ["Chat"]

_GREEDY = Sampling()
_FIRST_CACHE_TOKENS = 2048


class Chat:
    """`model` is a checkpoint's folder or a GGUF file, or else a name on the Hugging Face hub. `template` is a chat
    template's text, in place of the model's own. `reasoning` turns that on or off, where the template can. `options`
    are those of `Decoder`.

    The weights load at the first reply, and again if a later one needs larger caches. Threads may share a Chat.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        template: str | None = None,
        reasoning: bool | None = None,
        **options: Any,
    ) -> None:
        self._options, self._cache_tokens, self._lock = options, 0, threading.Lock()
        self._decoder: Decoder | None = None
        on_hub = files.is_hub_name(model)
        self.folder = files.fetch(str(model), files.SMALL_FILES) if on_hub else Path(model)
        if on_hub:
            read_model_info(self.folder)
        settings = (read_gguf_settings if is_gguf(self.folder) else read_settings)(self.folder)
        source = settings.template if template is None else template
        source = template_of_family(self.folder) if source is None else source
        if source is None and reasoning is not None:
            raise Error(f"{model} has no chat template, and so no switch for reasoning")
        self._template = None if source is None else Template(source, settings.named, reasoning)
        self._vocabulary = Vocabulary(settings.description, source or "")
        ends = (settings.named.get(name) for name in ("eos_token", "eot_token"))
        self._end_ids = {self._vocabulary.id_of(token) for token in ends if token}
        if source is None:
            warnings.warn(
                f"{model} has no chat template, so it continues the text and does not answer it", stacklevel=2
            )
        if on_hub:
            self.folder = files.fetch(str(model), files.SMALL_FILES + files.WEIGHTS)

    @property
    def has_template(self) -> bool:
        return self._template is not None

    def encode(self, prompt: str | Messages) -> list[int]:
        """The ids that the model is given. A text is one user's message; a model with no template just continues it.
        A control token that is typed in a message stays text."""
        if self._template is not None:
            messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            return encode_messages(self._vocabulary, self._template, messages)
        if not isinstance(prompt, str):
            raise Error(f"{self.folder} has no chat template, so it takes a text and no messages")
        return encode_text(self._vocabulary, prompt)

    def stream(
        self, prompt: str | Messages, max_new: int = 256, sampling: Sampling = _GREEDY
    ) -> Generator[str, None, bool]:
        """Yields the reply in whole characters, and returns whether the model ended it. It keeps no history: for a
        conversation, pass all its messages. What is still cached of them is not computed again."""
        ids = self.encode(prompt)
        goes_on = not isinstance(prompt, str) and any(message.get("role") == "assistant" for message in prompt)
        job, end_ids = self._start(ids, max_new, sampling, goes_on)
        ended = False

        def reply() -> Iterator[int]:
            nonlocal ended
            for _, token in coming:
                if ended := token in end_ids:
                    return
                yield token

        with closing(job.results()) as coming:
            yield from self._vocabulary.decode(ids, reply())
        return ended

    def _start(self, ids: list[int], max_new: int, sampling: Sampling, goes_on: bool) -> tuple[Job, set[int]]:
        with self._lock:
            info = self._decoder.info if self._decoder else read_model_info(self.folder)
            if len(ids) > info.context_limit:
                raise Error(f"a prompt of {len(ids)} tokens is past the model's context limit of {info.context_limit}")
            decoder = self._decoder_for(min(len(ids) + max_new, info.context_limit), info.context_limit)
            job = decoder._generation([ids], max_new, sampling, False, "reuse_prefix" if goes_on else "fresh")
        return job, self._end_ids.union(info.end_ids)

    def _decoder_for(self, tokens: int, limit: int) -> Decoder:
        if self._decoder is not None and tokens <= self._cache_tokens:
            return self._decoder
        if self._decoder is not None:
            self._decoder._wait()
            self._decoder.close()
        self._decoder = None
        ample = self._options.get("cache_tokens") or _FIRST_CACHE_TOKENS
        try:
            return self._open(max(tokens, min(limit, max(ample, 2 * self._cache_tokens))))
        except OutOfMemory:
            return self._open(tokens)

    def _open(self, cache_tokens: int) -> Decoder:
        self._decoder = Decoder(self.folder, **{**self._options, "cache_tokens": cache_tokens})
        self._cache_tokens = cache_tokens
        return self._decoder
