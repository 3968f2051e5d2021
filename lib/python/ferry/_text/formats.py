"""Chat templates for the models that are published without one, by their model_type."""

from pathlib import Path

from .._abi import Error
from .._decoder import read_model_info

# Earlier turns lose their reasoning. Tools are not described.
_DEEPSEEK_V4 = """
{{- '<｜begin▁of▁sentence｜>' -}}
{% for message in messages %}
  {% if message.role == 'system' %}
    {{- message.content -}}
  {% elif message.role == 'user' %}
    {% set follows_user = not loop.first and loop.previtem.role == 'user' %}
    {{- ('\\n\\n' if follows_user else '<｜User｜>') + message.content -}}
  {% elif message.role == 'assistant' and not message.tool_calls %}
    {{- '<｜Assistant｜></think>' + message.content.split('</think>', 1)[-1] + '<｜end▁of▁sentence｜>' -}}
  {% else %}
    {{- raise_exception('DeepSeek-V4 takes system, user and assistant messages, and no tools') -}}
  {% endif %}
{% endfor %}
{{- '<｜Assistant｜>' + ('<think>' if enable_thinking else '</think>') -}}
"""
_TEMPLATES = {"deepseek_v4": _DEEPSEEK_V4}


def template_of_family(model: Path) -> str | None:
    try:
        return _TEMPLATES.get(read_model_info(model).model_type)
    except Error:  # a tokenizer serves without a model, whose fault the first reply names
        return None
