"""Prompts in which only the template's own text yields control tokens.

The template runs a second time, on messages in which each character that could begin a control token is masked by
another. The control tokens that are left in that text are the template's.
"""

import datetime
import re
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

from .template import Messages, Template
from .vocabulary import Vocabulary, any_of, is_markup

_FIRST_MASK = 0x20000  # rare ideographs, which have no case, and which neither repr nor tojson escapes


def _masked(value: Any, pattern: str, masks: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        return re.sub(pattern, lambda found: masks[found[0]], value, flags=re.S)
    if isinstance(value, Mapping):
        return {_masked(key, pattern, masks): _masked(item, pattern, masks) for key, item in value.items()}
    return [_masked(item, pattern, masks) for item in value] if isinstance(value, list | tuple) else value


def _masks_for(controls: Iterable[str], text: str) -> dict[str, str]:
    used = set(text)
    unused = (mask for mask in map(chr, count(_FIRST_MASK)) if mask not in used)
    return dict(zip({control[0] for control in controls}, unused, strict=False))


def encode_text(vocabulary: Vocabulary, text: str) -> list[int]:
    masks = _masks_for(vocabulary.controls, text)
    return vocabulary.encode(text, _masked(text, any_of(masks), masks), add_special_tokens=True)


def encode_messages(vocabulary: Vocabulary, template: Template, messages: Messages) -> list[int]:
    now = datetime.datetime.now()
    text = template.render(messages, now)
    masks = _masks_for(vocabulary.controls, text + repr(messages))
    unmask = {ord(mask): letter for letter, mask in masks.items()}
    # A reply shows such tokens as <think>, so in a reply that comes back they are the model's own.
    shown = any_of(filter(is_markup, vocabulary.controls - vocabulary.special))
    # If the template looks for text that has a masked character, whole control tokens alone are masked.
    for pattern in (f"(?:{any_of(masks)})", f"(?={any_of(vocabulary.controls)})."):
        patterns = [f"(?!{shown}){pattern}" if m.get("role") == "assistant" else pattern for m in messages]
        masked = template.render([_masked(m, p, masks) for m, p in zip(messages, patterns, strict=True)], now)
        if masked.translate(unmask) == text:
            break
    return vocabulary.encode(masked.translate(unmask), masked)
