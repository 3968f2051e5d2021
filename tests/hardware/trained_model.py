"""Ferry against transformers on a trained model, in f32 on the host: the same greedy ids, and the speed of decoding.

Usage: trained_model.py [MODEL], with torch, transformers and the package ferry. Fails unless the ids are the same and
Ferry is at least twice as fast. The two take turns on the same cores, and each time is the median of five.
"""

import statistics
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import ferry
from ferry.chat import Chat

MODEL = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ("What is the capital of France?", "Explain how a sailing boat can move against the wind.")
STEPS = 64


def seconds_a_step(generate):
    """The difference of a long and a short run leaves the prompt out."""
    times = []
    for new in (1, 1 + STEPS):
        start = time.perf_counter()
        generate(new)
        times.append(time.perf_counter() - start)
    return (times[1] - times[0]) / STEPS


def main():
    chat = Chat(MODEL)
    tokenizer = AutoTokenizer.from_pretrained(chat.folder)
    model = AutoModelForCausalLM.from_pretrained(chat.folder, dtype=torch.float32)
    decoder = ferry.Decoder(chat.folder, ferry.Context("host", threads=torch.get_num_threads()), cache_tokens=512)

    def theirs(ids, new, **options):
        return model.generate(torch.tensor([ids]), max_new_tokens=new, do_sample=False, **options)[
            0, len(ids) :
        ].tolist()

    def ours(ids, new, **options):
        return decoder.generate([ids], new, **options)[0]

    same = True
    for prompt in PROMPTS:
        ids = tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True)[
            "input_ids"
        ]
        expected = theirs(ids, 128)
        agrees = chat.encode(prompt) == ids and ours(ids, 128) == expected
        print(f"{len(expected)} ids, {'the same' if agrees else 'DIFFERENT'}: {tokenizer.decode(expected)!r}")
        same &= agrees

    runs = (lambda new: theirs(ids, new, min_new_tokens=new), lambda new: ours(ids, new, ignore_end_ids=True))
    slow, fast = map(statistics.median, zip(*([seconds_a_step(run) for run in runs] for _ in range(5)), strict=True))
    print(f"ms a step on {torch.get_num_threads()} threads: transformers {slow * 1e3:.1f}, Ferry {fast * 1e3:.1f}")
    return 0 if same and slow >= 2 * fast else 1


if __name__ == "__main__":
    sys.exit(main())
