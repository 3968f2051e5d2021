"""The decoder: its results, its defaults, threads, and being stopped."""

import json
import signal
import subprocess
import sys
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from programs import CHECKPOINTS, DEVICE, ProgramTest, run
from small_models import random_model

import ferry

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/continuous_batching.py"
MODEL = CHECKPOINTS / "odd-llama"
PROMPT, GREEDY = (json.loads(f"[{(MODEL / name).read_text()}]") for name in ("tokens.txt", "greedy.txt"))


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
        self.assertEqual(decoder.generate([PROMPT], 16, ignore_end_ids=True), [GREEDY])

    def test_several_devices(self):
        options = {"dtype": "f32", "cache_tokens": 100}  # with more, shorter chunks would save the byte
        whole = ferry.Decoder(MODEL, f"{DEVICE},host", **options).holdings()[0].bytes
        decoder = ferry.Decoder(MODEL, f"{DEVICE},host", **options, memory_limits=[whole - 1])
        self.assertEqual([holding.layers for holding in decoder.holdings()], [2, 1])

    def test_failures(self):
        decoder = ferry.Decoder(MODEL, DEVICE)
        self.assertRaisesRegex(ferry.Error, "the id 101", decoder.generate, [[101]])
        self.assertRaisesRegex(ferry.Error, "does not fit in 32 bits", decoder.generate, [[1 << 32]])
        self.assertRaisesRegex(ferry.OutOfMemory, "does not fit", ferry.Decoder, MODEL, DEVICE, memory_limits=[9])
        decoder.close()
        self.assertRaisesRegex(ferry.Error, "decoder is null", decoder.generate, [[1]])

    def test_each_generation_starts_afresh_unless_asked_to_go_on(self):
        decoder = ferry.Decoder(MODEL, DEVICE, dtype="f32")
        for _ in range(2):
            self.assertEqual(decoder.generate([PROMPT], 8, ignore_end_ids=True), [GREEDY[:8]])
        self.assertEqual(decoder.generate([GREEDY[7:8]], 8, ignore_end_ids=True, start="append"), [GREEDY[8:]])

    def test_threads_that_share_a_decoder_get_their_own_ids(self):
        decoder, prompts = ferry.Decoder(MODEL, DEVICE, dtype="f32"), [[PROMPT[: 1 + i]] for i in range(24)]
        alone = [ferry.Decoder(MODEL, DEVICE, dtype="f32").generate(prompt, 6) for prompt in prompts]
        with ThreadPoolExecutor(6) as pool:
            self.assertEqual(list(pool.map(lambda prompt: decoder.generate(prompt, 6), prompts)), alone)

    def test_the_defaults_are_those_of_the_program(self):
        def program(*flags):
            tokens = ["--tokens", json.dumps(PROMPT), "--ignore-eos"]
            return json.loads(f"[[{run('ferry-run', '--model', MODEL, '--device', DEVICE, *tokens, *flags).stdout}]]")

        def here(**sampling):
            return ferry.Decoder(MODEL, DEVICE).generate(
                [PROMPT], sampling=ferry.Sampling(**sampling), ignore_end_ids=True
            )

        self.assertEqual(here(), program())
        for key, value in (("top_p", 0.9), ("top_k", 5), ("min_p", 0.1)):
            self.assertEqual(here(**{key: value}), program("--" + key.replace("_", "-"), value))
            self.assertNotEqual(here(**{key: value}), here())
            self.assertEqual(here(temperature=0, **{key: value}), here())


class Serving(unittest.TestCase):
    def setUp(self):
        self.decoder = ferry.Decoder(MODEL, DEVICE, dtype="f32", sequences=3)
        self.decoder.forward({2: PROMPT[:-1]})
        self.decoder.fork(2, 0)

    def test_a_step_has_the_log_probabilities_of_transformers(self):
        logits = np.load(MODEL / "logits.npy")[-1].astype(float)
        expected, order = logits - np.log(np.exp(logits).sum()), np.argsort(-logits).tolist()
        mask = np.packbits(np.arange(101) == order[50], bitorder="little")
        inputs = [ferry.StepInput(2, PROMPT[-1], end_ids=[GREEDY[0]]), ferry.StepInput(0, PROMPT[-1], mask=mask)]
        free, masked = self.decoder.step(inputs, 4, log_probabilities=True, likeliest=2)
        self.assertEqual((free.ids, free.finish, masked.ids, masked.finish), (GREEDY[:1], "end_id", [order[50]], None))
        np.testing.assert_allclose(masked.log_probabilities, [expected[order[50]]], atol=1e-4)
        np.testing.assert_allclose(masked.likeliest, [[(i, expected[i]) for i in order[:2]]], atol=1e-4)

    def test_a_mask_that_is_not_packed_is_refused(self):
        for mask, cause in (np.ones(101, bool), "packed bits"), (np.ones(101, np.uint8), "26 words"), (b"", "0 bytes"):
            self.assertRaisesRegex(ferry.Error, cause, self.decoder.step, [ferry.StepInput(0, 1, mask=mask)])

    def test_the_example_gives_each_request_the_ids_that_it_gets_alone(self):
        requests = [PROMPT[: 3 + 5 * i] for i in range(5)]
        command = [sys.executable, EXAMPLE, MODEL, "--device", "host", "--batch", "2", "--max-new", "6"]
        given = "".join(f"{json.dumps(request)}\n" for request in requests)
        done = subprocess.run(command, input=given, capture_output=True, text=True, check=True)
        answers = {line["request"]: line["ids"] for line in map(json.loads, done.stdout.splitlines())}
        alone = ferry.Decoder(MODEL, "host")
        self.assertEqual(answers, {i: alone.generate([request], 6)[0] for i, request in enumerate(requests)})


class Ranks(unittest.TestCase):
    def test_three_ranks_give_the_ids_of_one(self):
        meeting, offers = threading.Barrier(3, timeout=60), [b""] * 3

        def as_rank(rank):
            def all_gather(own):
                offers[rank] = own
                meeting.wait()
                parts = list(offers)
                meeting.wait()
                return parts

            with ferry.Decoder(MODEL, "host", threads=1, group=ferry.Group(rank, 3, all_gather)) as decoder:
                return decoder.generate([PROMPT], 16, ignore_end_ids=True), decoder.holdings()[0].bytes

        with ThreadPoolExecutor(3) as pool:
            ids, held = zip(*pool.map(as_rank, range(3)), strict=True)
        self.assertEqual(ids, ([GREEDY],) * 3)
        self.assertLess(max(held), ferry.Decoder(MODEL, "host").holdings()[0].bytes)

    def test_a_gather_that_fails_is_the_cause_of_the_error(self):
        with self.assertRaisesRegex(ferry.Error, "all_gather failed on rank 1") as caught:
            ferry.Decoder(MODEL, "host", group=ferry.Group(1, 2, lambda own: [own]))
        self.assertIn("expected 2 of", str(caught.exception.__cause__))
        self.assertRaisesRegex(ferry.Error, "rank is 2, and size 2", ferry.Group, 2, 2, list)


class Stopping(ProgramTest):
    """Each of these would take many minutes if it were not stopped."""

    def start(self, code):
        model = random_model(self.folder, max_position_embeddings=1 << 20)
        script = (
            f"import ferry, sys, threading; d = ferry.Decoder(sys.argv[1], {DEVICE!r}, cache_tokens=1 << 20)\n{code}"
        )
        process = subprocess.Popen(
            [sys.executable, "-c", script, model], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        self.addCleanup(lambda: (process.kill(), process.communicate()))
        return process

    def test_ctrl_c_ends_a_long_prompt_and_the_decoder_goes_on(self):
        for call in ("d.generate([long])", "d.forward({0: long})", "d.generate([[1]], 999_999, ignore_end_ids=True)"):
            process = self.start(f"""
long, first = [1] * 999_999, d.generate([[1, 2]])
threading.Timer(1.5, lambda: print(flush=True)).start()
try:
    {call}
except KeyboardInterrupt:
    print(d.length() < 999_999, d.generate([[1, 2]]) == first)""")
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            self.assertEqual((*process.communicate(timeout=60), process.returncode), ("True True\n", "", 0), call)

    def test_the_interpreter_ends_cleanly_with_generations_open(self):
        stream = "d.stream([[1]], 999_999, ignore_end_ids=True)"
        for code in (
            f"s = {stream}; next(s)",
            f"s = {stream}; next(s); d.close()",
            f"s = {stream}; next(s); threading.Thread(target=d.length, daemon=True).start()",
            "import time; threading.excepthook = id\n"
            "for _ in 1, 2: threading.Thread(target=d.generate, args=([[1] * 999_999],), daemon=True).start()\n"
            "time.sleep(1.5)",
        ):
            process = self.start(code)
            output = process.communicate(timeout=60)[1]
            self.assertEqual(process.returncode, 0, code + output)


if __name__ == "__main__":
    unittest.main()
