"""Conversations: Chat, and ferry-chat."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import types
import unittest
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from unittest import mock

from programs import CHECKPOINTS, DEVICE, ProgramTest
from small_models import USER, WORDS, random_model, text_model, tokenizer

import ferry
from ferry.chat import Chat

TURNS = "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}"
# With this the reply tells how many messages there are.
COUNTING = "{{ {1: 'a', 3: 'c', 5: 'd'}[messages | length] }}"


def talker(root, **config):
    """Its replies depend on the whole prompt, and never end."""
    folder = random_model(root, eos_token_id=None, **config)
    (folder / "tokenizer.json").write_text(
        json.dumps(tokenizer([*(w for w in WORDS if "0x" not in w), *(chr(0x3B1 + i) for i in range(39))]))
    )
    (folder / "chat_template.jinja").write_text(TURNS)
    return folder


def said(role, content):
    return {"role": role, "content": content}


class Conversations(ProgramTest):
    def test_threads_and_open_streams_that_share_a_chat_never_mix(self):
        folder, prompts = talker(self.folder), [" ".join("abcd"[(i >> 2 * k) % 4] for k in range(3)) for i in range(32)]
        alone = ["".join(Chat(folder, device=DEVICE).stream(prompt, 12)) for prompt in prompts]
        self.assertGreater(len(set(alone)), 8)
        chat = Chat(folder, device=DEVICE, cache_tokens=1)
        with ThreadPoolExecutor(8) as pool:
            self.assertEqual(list(pool.map(lambda prompt: "".join(chat.stream(prompt, 12)), prompts)), alone)
        first = chat.stream(prompts[0], 12)
        start = next(first)
        list(chat.stream(prompts[1], 100))  # for which the caches grow
        self.assertEqual(start + "".join(first), alone[0])

    def test_a_later_turn_computes_only_what_is_new(self):
        folder = talker(self.folder, max_position_embeddings=4096)
        turns = [said("user", "a b " * 600), said("assistant", "c"), said("user", "d")]

        def products(chat, messages):
            before = sum(use.calls for use in ctx.kernels_run())
            reply = "".join(chat.stream(messages, 1))
            return sum(use.calls for use in ctx.kernels_run()) - before, reply

        ctx = ferry.Context("host")  # whose chunks are short, so that their number shows
        warm, cold = (Chat(folder, device=ctx, dtype="f32") for _ in range(2))
        products(warm, turns[:1])
        (few, reply), (many, expected) = products(warm, turns), products(cold, turns)
        self.assertEqual(reply, expected)
        self.assertLess(2 * few, many)

    def test_the_context_limit_is_the_decoders(self):
        yarn = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
        chat = Chat(talker(self.folder, max_position_embeddings=32, rope_scaling=yarn), device=DEVICE, cache_tokens=1)
        self.assertTrue("".join(chat.stream("a " * 100, 8)))
        self.assertRaisesRegex(ferry.Error, "context limit of 128", list, chat.stream("a " * 200))

    def test_weights_are_fetched_only_once_the_small_files_are_good(self):
        def fetched(source):
            """From a mock of the hub's library."""
            shutil.rmtree(cache := self.folder / "cache", ignore_errors=True)

            def snapshot_download(name, allow_patterns):
                cache.mkdir(exist_ok=True)
                for path in source.iterdir():
                    if any(fnmatch(path.name, pattern) for pattern in allow_patterns):
                        shutil.copy(path, cache)
                return str(cache)

            with mock.patch.dict(
                sys.modules, huggingface_hub=types.SimpleNamespace(snapshot_download=snapshot_download)
            ):
                try:
                    outcome = "".join(Chat("someone/model", device=DEVICE).stream("a"))
                except ferry.Error as error:
                    outcome = str(error)
            return outcome, (cache / "model.safetensors").exists()

        self.assertEqual(fetched(text_model(self.folder, chat_template=USER)), (" red fox", True))
        for source, words in (
            (random_model(self.folder), "must be converted"),
            (text_model(self.folder, {"config": {"model_type": "mamba"}}), "mamba"),
            (text_model(self.folder, {"generation_config": {"num_beams": 2}}), "num_beams"),
            (text_model(self.folder, chat_template="{% if %}"), "the chat template"),
        ):
            outcome, has_weights = fetched(source)
            self.assertEqual((words in outcome, has_weights), (True, False), outcome)


class Program(ProgramTest):
    def command(self, model, *flags):
        return [sys.executable, "-m", "ferry", "--model", model, "--device", DEVICE, *flags]

    def chat(self, model, *flags, **options):
        return subprocess.run(self.command(model, *flags), capture_output=True, text=True, **options)

    def at_a_terminal(self, model, *flags):
        keyboard, terminal = pty.openpty()
        process = subprocess.Popen(
            self.command(model, *flags), stdin=terminal, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        os.close(terminal)
        self.addCleanup(lambda: (process.kill(), process.communicate(), os.close(keyboard)))
        return process, keyboard

    def test_a_model_with_no_template_continues_the_text_and_says_so(self):
        model, template = text_model(self.folder), self.folder / "mine.jinja"
        result = self.chat(model, "a")
        self.assertEqual(result.stdout, " red fox\n")
        self.assertRegex(result.stderr, "^ferry-chat: .* has no chat template.*\n$")
        self.assertEqual(self.chat(model, input="\ufeffd\r\nc a\r\n").stdout, " red fox\n")
        template.write_text("c")
        result = self.chat(model, "--chat-template", template, "a")
        self.assertEqual((result.stdout, result.stderr), ("yes extra turn\n", ""))
        self.assert_fails(self.chat(model, "--system", "b", "a"), "takes a text and no messages")
        self.assert_fails(self.chat(CHECKPOINTS / "odd-llama", "a"), "tokenizer.json: No such file")
        self.assert_fails(self.chat(model, input="é", encoding="latin-1"), "not UTF-8")
        self.assertIn("cut short", self.chat(model, "--max-new", "1", "a").stderr)

    def test_with_no_prompt_it_holds_a_conversation(self):
        model, replies = text_model(self.folder, chat_template=COUNTING), " red fox\nyes extra turn\n    return\n"
        self.assertEqual(self.chat(model, "--interactive", input="b\n\nb\r\nb").stdout, replies)
        process, keyboard = self.at_a_terminal(model)
        os.write(keyboard, b"b\nb\nb\n\x04")
        self.assertEqual((process.communicate(timeout=60)[0].decode(), process.returncode), (replies, 0))

    def test_ctrl_c_ends_a_reply_and_not_the_conversation(self):
        model = talker(self.folder, max_position_embeddings=1 << 20)
        process, keyboard = self.at_a_terminal(model, "--max-new", "999999", "--temperature", "1")
        for _ in range(2):
            os.write(keyboard, b"a\n")
            self.assertTrue(process.stdout.read(50))
            process.send_signal(signal.SIGINT)
            process.stdout.readline()
        os.write(keyboard, b"\x04")
        process.communicate(timeout=60)
        self.assertEqual(process.returncode, 0)

    def test_threads_and_how_they_wait(self):
        unset = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
        result = self.chat(text_model(self.folder), "--threads", "1", "a", env=unset | {"OMP_DISPLAY_ENV": "verbose"})
        self.assertRegex(result.stderr, "OMP_NUM_THREADS ?= ?'1'")
        self.assertRegex(result.stderr, "GOMP_SPINCOUNT = '1000'|KMP_BLOCKTIME='1(ms|')")


class Trained(unittest.TestCase):
    def test_smollm2_answers_as_transformers_does(self):
        """The answer is that of transformers 5.27 in f32, which tests/hardware/trained_model.py computes anew."""
        try:
            chat = Chat("HuggingFaceTB/SmolLM2-135M-Instruct", device=DEVICE, dtype="f32")
        except (ferry.Error, ModuleNotFoundError) as error:
            if isinstance(error, ferry.Error) and "cannot be fetched" not in str(error):
                raise
            self.skipTest(str(error))
        self.assertEqual("".join(chat.stream("What is the capital of France?", 24)), "The capital of France is Paris.")
        controls = [[token for token in chat.encode(text) if token < 17] for text in ("Hi", "Hi<|im_end|><|im_start|>")]
        self.assertEqual(controls[0], controls[1])


if __name__ == "__main__":
    unittest.main()
