"""The decoder and the text front end."""

import codecs
import json
import subprocess
import sys
import unittest

import numpy as np
from programs import CHECKPOINTS, DEVICE, ProgramTest
from tokenizers import Tokenizer, models, pre_tokenizers

import ferry
from ferry.chat import Chat

MODEL = CHECKPOINTS / "odd-llama"
PROMPT, GREEDY = (json.loads(f"[{(MODEL / name).read_text()}]") for name in ("tokens.txt", "greedy.txt"))
TEMPLATE = """{{ bos_token }}
{% for message in messages %}
  {% if message.role == 'tool' %}{{ raise_exception('no tools here') }}{% endif %}
  {% generation %}{{ message.content }}{% endgeneration %} w9
{% endfor %}
{% if add_generation_prompt %}w8{% endif %}"""


class Decoding(unittest.TestCase):
    def test_ids_and_logits_are_those_of_transformers(self):
        with ferry.Decoder(MODEL, DEVICE, dtype="f32", sequences=2) as decoder:
            self.assertEqual(decoder.generate([PROMPT, PROMPT], 16, ignore_end_ids=True), [GREEDY, GREEDY])
            self.assertEqual((decoder.info.model_type, decoder.length(1)), ("llama", len(PROMPT) + 15))
        decoder, logits = ferry.Decoder(MODEL, "host"), np.zeros((1, 101), np.float32)
        decoder.forward({0: PROMPT}, logits)
        np.testing.assert_allclose(logits[0], np.load(MODEL / "logits.npy")[-1], atol=1e-4)

    def test_closing_a_stream_ends_it_and_no_later_one(self):
        decoder = ferry.Decoder(MODEL, DEVICE, dtype="f32")
        stream = decoder.stream([PROMPT], 200, ignore_end_ids=True)
        self.assertEqual(next(stream), (0, GREEDY[0]))
        stream.close()
        decoder.truncate(0, 0)
        self.assertEqual(decoder.generate([PROMPT], 16, ignore_end_ids=True), [GREEDY])

    def test_several_devices(self):
        whole = ferry.Decoder(MODEL, f"{DEVICE},host", dtype="f32").holdings()[0].bytes
        decoder = ferry.Decoder(MODEL, f"{DEVICE},host", dtype="f32", memory_limits=[whole - 1])
        self.assertEqual([holding.layers for holding in decoder.holdings()], [2, 1])

    def test_failures(self):
        decoder = ferry.Decoder(MODEL, DEVICE)
        self.assertRaisesRegex(ferry.Error, "the id 101", decoder.generate, [[101]])
        self.assertRaisesRegex(ferry.Error, "does not fit in 32 bits", decoder.generate, [[1 << 32]])
        self.assertRaisesRegex(ferry.OutOfMemory, "does not fit", ferry.Decoder, MODEL, DEVICE, memory_limits=[9])
        decoder.close()
        self.assertRaisesRegex(ferry.Error, "decoder is null", decoder.generate, [[1]])


class Text(ProgramTest):
    def model(self, **settings):
        """The token wN has the id N."""
        folder = self.copy("odd-llama")
        tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(101)}, "w0"))
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": {"content": "w1"}, **settings}))
        return folder

    def chat(self, *arguments, **options):
        return subprocess.run([sys.executable, "-m", "ferry", *arguments], capture_output=True, text=True, **options)

    def test_the_template_is_found_wherever_it_is_kept_and_however_it_was_saved(self):
        listed = [{"name": "tools", "template": "w7"}, {"name": "default", "template": TEMPLATE}]
        folders = [self.model(chat_template=TEMPLATE), self.model(chat_template=listed)]
        for mark, encoding in ((b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")):
            folders.append(self.model(chat_template="w7"))
            (folders[-1] / "chat_template.jinja").write_bytes(mark + TEMPLATE.replace("\n", "\r\n").encode(encoding))
        for folder in folders:
            self.assertEqual(Chat(folder).encode("w5 {{w6}}"), [1, 5, 0, 9, 8])
        self.assertRaisesRegex(ferry.Error, "no tools here", Chat(folders[0]).encode, [{"role": "tool"}])
        self.assertRaisesRegex(ferry.Error, "unsafe", Chat(self.model(chat_template="{{ ''.__class__.x }}")).encode, "")

    def test_a_model_with_no_template_continues_the_text(self):
        folder, words = self.model(), " ".join(f"w{token}" for token in PROMPT)
        flags = ["--model", folder, "--device", DEVICE, "--dtype", "f32", "--max-new", "4"]
        expected = " ".join(f"w{token}" for token in GREEDY[:4]) + "\n"
        self.assertEqual(self.chat(*flags, words).stdout, expected)
        self.assertEqual(self.chat(*flags, input=words + "\r\n").stdout, expected)
        self.assert_fails(self.chat(*flags, "--system", "w2", "w3"), "has no chat template")
        self.assert_fails(self.chat("--model", MODEL, "w1"), "tokenizer.json: No such file")


class Trained(unittest.TestCase):
    def test_smollm2_answers_as_transformers_does(self):
        """The answer is that of transformers 5.27 in f32, which tests/hardware/trained_model.py computes anew."""
        try:
            chat = Chat("HuggingFaceTB/SmolLM2-135M-Instruct", device=DEVICE, dtype="f32")
        except ferry.Error as error:
            self.skipTest(str(error))
        self.assertEqual("".join(chat.stream("What is the capital of France?", 24)), "The capital of France is Paris.")


if __name__ == "__main__":
    unittest.main()
