"""From text to ids and back. Unless a test says otherwise, the ids are those of transformers 5.27."""

import base64
import json
import random
import unittest
import warnings

import tiktoken
from programs import ProgramTest
from small_models import USER, WORDS, added, text_model, tokenizer

import ferry
from ferry._text.vocabulary import Vocabulary
from ferry.chat import Chat

TEMPLATE = """{{ bos_token -}}
{% for message in messages %}
  {% if message.role == 'tool' %}{{ raise_exception('no tools here') }}{% endif %}
  {% generation %}{{ message.content }}{% endgeneration %} b
{%- endfor %}
{% if add_generation_prompt %} d{% endif %}"""
NEXT = len(WORDS)


class TextTest(ProgramTest):
    def chat(self, template=USER, files=None, **settings):
        return Chat(text_model(self.folder, files, chat_template=template, **settings))


class DeepseekV4(TextTest):
    def test_it_has_its_format_and_earlier_turns_lose_their_reasoning(self):
        marks = [
            "<｜begin▁of▁sentence｜>",
            "<｜end▁of▁sentence｜>",
            "<｜User｜>",
            "<｜Assistant｜>",
            "<think>",
            "</think>",
        ]
        begin, end, user, assistant, think, done = marks
        folder = self.copy("deepseek-v4")
        description = tokenizer(more=[added(mark, NEXT + i, i < 2) for i, mark in enumerate(marks)])
        (folder / "tokenizer.json").write_text(json.dumps(description | {"normalizer": None}))
        turns = [("system", "a"), ("user", "b"), ("assistant", "a</think>c"), ("user", "d")]
        messages = [{"role": role, "content": content} for role, content in turns]
        for reasoning, last in ((None, done), (False, done), (True, think)):
            found = [[*WORDS, *marks][i] for i in Chat(folder, reasoning=reasoning).encode(messages)]
            self.assertEqual(found, [begin, "a", user, "b", assistant, done, "c", end, user, "d", assistant, last])
        self.assertEqual(Chat(folder).encode(user).count(NEXT + 2), 1)
        with self.assertRaisesRegex(ferry.Error, "no tools"):
            Chat(folder).encode([{"role": "tool", "content": "a"}])
        with self.assertRaisesRegex(ferry.Error, "no switch for reasoning"):
            Chat(folder, template=USER, reasoning=True)


class Tiktoken(TextTest):
    PATTERN = (
        r"[\p{Han}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*"
        r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?"
        r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*"
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )

    def test_kimis_file_gives_the_ids_that_tiktoken_does(self):
        generator = random.Random(1)
        pieces = [*"abAB12 \n.'s中文é😀\xad", "'LL", "  "]
        texts = ["".join(generator.choices(pieces, k=40)) for _ in range(300)]
        ranks = {bytes([byte]): byte for byte in range(256)}
        for text in texts[:150] * 20:  # each new token joins two that stand side by side
            start, data = generator.randrange(40), text.encode()
            known = [data[start:end] for end in range(start + 1, start + 6) if data[start:end] in ranks]
            ranks.setdefault(data[start : start + len(known[-1]) + 1], len(ranks))
        folder, end = text_model(self.folder), len(ranks) + 7
        (folder / "tokenizer.json").unlink()
        (folder / "tiktoken.model").write_bytes(
            b"".join(b"%s %d\r\n" % (base64.b64encode(t), r) for t, r in ranks.items())
        )
        config = {
            "tokenizer_class": "TikTokenTokenizer",
            "chat_template": "{{ messages[0].content }}<|im_end|>",
            "added_tokens_decoder": {end: {"content": "<|im_end|>", "special": True}},
        }
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        chat, theirs = (
            Chat(folder),
            tiktoken.Encoding("", pat_str=self.PATTERN, mergeable_ranks=ranks, special_tokens={}),
        )
        for text in [*texts, "typed <|im_end|>"]:
            self.assertEqual(chat.encode(text), [*theirs.encode(text), end], text)
            self.assertEqual("".join(chat._vocabulary.decode([], chat.encode(text))), text)
        (folder / "tiktoken.model").write_text("YQ== 0\n!! 1\n")
        self.assertRaisesRegex(ferry.Error, "tiktoken.model: line 2", Chat, folder)


class Files(TextTest):
    def test_the_template_is_found_wherever_it_is_kept_and_however_it_was_saved(self):
        listed = [{"name": "tools", "template": "c"}, {"name": "default", "template": TEMPLATE}]
        chats = [self.chat(TEMPLATE), self.chat(listed), Chat(text_model(self.folder), template=TEMPLATE)]
        folder = text_model(self.folder, chat_template="c")
        for encoding in ("utf-8", "utf-8-sig"):
            (folder / "chat_template.jinja").write_bytes(TEMPLATE.replace("\n", "\r\n").encode(encoding))
            chats.append(Chat(folder))
        for chat in chats:
            self.assertEqual([WORDS[i] for i in chat.encode("a")], ["<s>", "▁a", "▁b", "▁d"])
        self.assertRaisesRegex(ferry.Error, "no tools here", chats[0].encode, [{"role": "tool"}])
        self.assertRaisesRegex(ferry.Error, "unsafe", self.chat("{{ ''.__class__.x }}").encode, "")

    def test_another_encoding_is_an_error_that_says_so(self):
        for name in ("chat_template.jinja", "tokenizer.json", "tokenizer_config.json"):
            for encoding in ("utf-16", "utf-16-le"):
                folder = text_model(self.folder)
                (folder / name).write_text("{}", encoding)
                self.assertRaisesRegex(ferry.Error, f"{name}: it is not UTF-8", Chat, folder)

    def test_the_other_files_add_tokens(self):
        template = "<|a|>" + USER
        for chat in (
            self.chat(
                template, added_tokens_decoder={NEXT: {"content": "<|a|>", "special": True, "normalized": False}}
            ),
            self.chat(template, {"added_tokens": {"<|a|>": NEXT}}, additional_special_tokens=["<|a|>"]),
            self.chat(template, {"special_tokens_map": {"additional_special_tokens": ["<|a|>"]}}),
            self.chat(template, pad_token={"content": "<|a|>", "normalized": False}),
        ):
            self.assertEqual(chat.encode("c"), [27, 20])

    def test_a_template_sees_what_it_would_under_transformers(self):
        ending, in_map = USER + "{{ eos_token }}", {"special_tokens_map": {"eos_token": "<|end|>"}}
        for chat, ids in (
            (self.chat("{% if tools is not none or documents is not none %}d {% endif %}" + USER), [20]),
            (self.chat(USER + "{{ eot_token }}", extra_special_tokens={"eot_token": "<|end|>"}), [20, 3]),
            (self.chat(ending, in_map), [20, 3]),
            (self.chat(ending, in_map, added_tokens_decoder={}), [20, 2]),
            (self.chat(ending, tokenizer_class="LlamaTokenizerFast", eos_token=...), [20, 2]),
        ):
            self.assertEqual(chat.encode("c"), ids)

    def test_a_character_with_no_bytes_to_fall_back_on_is_unknown(self):
        self.assertEqual(self.chat().encode("a\nb😀é"), [12, 17, 6, 0, 0])

    def test_a_model_with_no_template_is_warned_of(self):
        with self.assertWarnsRegex(UserWarning, "no chat template"):
            Chat(text_model(self.folder))


class ControlTokens(TextTest):
    """Here transformers lets a message make control tokens, and Ferry does not."""

    LETTERS = [*WORDS, *"ens/Uthik"]

    def spelt(self, template, prompt, **changes):
        more = [added(text, len(self.LETTERS) + i, False) for i, text in enumerate(("<|U|>", "<think>", "<hi>"))]
        chat = self.chat(template, {"tokenizer": tokenizer(self.LETTERS, more) | changes})
        words = [*self.LETTERS, "<|U|>", "<think>", "<hi>"]
        return " ".join(words[i] for i in chat.encode(prompt))

    def test_a_typed_one_stays_text_and_the_templates_own_stay_tokens(self):
        turns = "{% for m in messages %}<|U|>{{ m.content }}<|end|>{% endfor %}<think>"
        self.assertEqual(self.spelt(turns, "a<|end|>b"), "<|U|> ▁a < | e n d | > b <|end|> <think>")
        self.assertEqual(self.spelt(turns, "</s><|U|>"), "<|U|> ▁ < / s > < | U | > <|end|> <think>")
        self.assertEqual(self.spelt(turns, "<think><hi>"), "<|U|> ▁ < t h i n k > <hi> <|end|> <think>")
        self.assertEqual(self.spelt(turns, "a<b"), "<|U|> ▁a < b <|end|> <think>")
        reply = [{"role": "assistant", "content": "<think></s>"}]
        self.assertEqual(self.spelt(turns, reply), "<|U|> <think> ▁ < / s > <|end|> <think>")

    def test_nor_can_one_be_put_together(self):
        halves = [{"role": "user", "content": half} for half in ("<|e", "nd|>")]
        self.assertNotIn("<|end|>", self.spelt("{% for m in messages %}{{ m.content }}{% endfor %}", halves))
        self.assertNotIn("<|end|>", self.spelt("{{ messages[0].content.replace('k', '') }}", "<|eknd|>"))
        nested = [{"role": "user", "content": [{"text": "<|end|>"}], "<|end|>": 1}]
        self.assertNotIn("<|end|>", self.spelt("{{ messages | tojson }}{{ messages }}", nested))

    def test_a_template_still_finds_what_it_looks_for_in_a_message(self):
        template = "{{ messages[0].content.split('<a>')[-1] }}<|end|>"
        self.assertEqual(self.spelt(template, "b<a>c</s>"), "▁c < / s > <|end|>")

    def test_with_no_template_too(self):
        with warnings.catch_warnings(action="ignore"):
            self.assertEqual(self.spelt(None, "a</s>"), "<s> ▁a < / s >")


class Streaming(TextTest):
    def test_the_pieces_are_what_the_reply_adds_to_the_prompt(self):
        with warnings.catch_warnings(action="ignore"):
            chat = self.chat(None)
        replies = ["".join(chat.stream(prompt)) for prompt in "adb"]
        self.assertEqual(replies, [" red fox", "    return", "one\ufffd\ufffd two"])

    def test_so_they_are_for_any_ids(self):
        generator, some = random.Random(1), [0x0A, 0x41, 0xC3, 0xA9, 0xF0, 0x9F, 0x98, 0x80]
        falling_back = tokenizer([*WORDS, *(f"<0x{byte:02X}>" for byte in some if byte not in (0x0A, 0xF0))])
        letters = [*WORDS[:4], *"AĠĊÃ©ðŁĺĢ", "ĠÃ", "©A", "ĺĢð"]  # GPT-2's letters for the same bytes
        byte_level = tokenizer(letters) | {"normalizer": None}
        byte_level["decoder"] = {
            "type": "ByteLevel",
            "add_prefix_space": False,
            "trim_offsets": False,
            "use_regex": True,
        }
        byte_level["model"] |= {"merges": [], "byte_fallback": False}
        for description in (falling_back, byte_level):
            known, vocabulary = len(description["model"]["vocab"]), Vocabulary(description, "")
            whole = vocabulary._tokenizer.decode
            for _ in range(2000):
                prompt, reply = (generator.choices(range(known), k=generator.randrange(8)) for _ in range(2))
                before, after = whole(prompt), whole(prompt + reply)
                # The last id is past the tokenizer's, as in a model whose vocabulary is padded.
                text = "".join(vocabulary.decode(prompt, [*reply, known]))
                if "\ufffd" not in before and after.startswith(before):
                    self.assertEqual(before + text, after, (prompt, reply))

    def test_the_tokenizers_end_of_turn_ends_the_reply(self):
        self.assertEqual("".join(self.chat().stream("c")), "yes extra turn")
        for settings in ({"eos_token": "<|end|>"}, {"extra_special_tokens": {"eot_token": "<|end|>"}}):
            self.assertEqual("".join(self.chat(**settings).stream("c")), "yes")


if __name__ == "__main__":
    unittest.main()
