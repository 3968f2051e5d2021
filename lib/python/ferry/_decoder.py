"""A checkpoint on one or more devices."""

import json
import os
import weakref
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from ctypes import byref, c_int32, c_int64, c_void_p
from dataclasses import dataclass
from typing import Any, Literal, get_args

from . import _abi, _structs
from ._arrays import TYPES, Array
from ._context import Call, Closing, Context
from ._group import Group
from ._job import Job, call_interruptibly, should_stop
from ._records import Sampling
from ._step import Results, StepInput, StepOutput, integers

CacheFormat = Literal["wide", "fp8", "fp4"]
Start = Literal["fresh", "append", "reuse_prefix"]
_GREEDY = Sampling()
_MOST_STEPS, _MOST_LIKELIEST = 256, 64  # the library gives no more, so no more room is made


@dataclass(frozen=True)
class ModelInfo:
    model_type: str
    layers: int
    vocabulary: int
    context_limit: int
    end_ids: tuple[int, ...]


@dataclass(frozen=True)
class Holding:
    layers: int
    experts: int
    expert_bytes: int
    bytes: int


def _token_lists(lists: Sequence[Sequence[int]]) -> tuple[Any, Any]:
    ids = (token for tokens in lists for token in tokens)
    return integers("a length", c_int64, map(len, lists)), integers("an id", c_int32, ids)


def _info_of(raw: _structs.ModelInfo) -> ModelInfo:
    end_ids = tuple(raw.end_ids[: raw.end_id_count])
    return ModelInfo(raw.model_type.decode(), raw.layers, raw.vocabulary, raw.context_limit, end_ids)


def read_model_info(folder: str | os.PathLike[str]) -> ModelInfo:
    """Reads a checkpoint's configuration alone, and raises Error if it is not supported."""
    raw = _structs.ModelInfo()
    _abi.call("read_model_info", os.fsencode(folder), byref(raw))
    return _info_of(raw)


def read_gguf_metadata(model: str | os.PathLike[str]) -> dict[str, Any]:
    """A GGUF file's keys and values, such as its tokenizer's."""
    raw = _structs.GgufMetadata()
    _abi.call("read_gguf_metadata", os.fsencode(model), byref(raw))
    return dict(json.loads(raw.json))


@contextmanager
def _holding(contexts: Iterable[Context], job: Job | None = None) -> Iterator[None]:
    """Waits for the contexts' other users, or until the job is cancelled."""
    with ExitStack() as stack:
        for ctx in sorted(contexts, key=id):
            while not ctx._lock.acquire(timeout=0.05):
                if job and job.cancelled:
                    raise _abi.Error("the decoder was closed")
            stack.callback(ctx._lock.release)
        yield


def _close(handle: c_void_p, contexts: Iterable[Context], jobs: Iterable[Job], _outliving: Group | None) -> None:
    for job in list(jobs):
        job.cancel()
    with _holding(contexts):
        _abi.library.ferry_decoder_close(handle)
        handle.value = None


class Decoder(Closing):
    """As in <ferry/decoder.hpp>, which has the defaults. `device` is a context or several, or their names, such as
    "gpu:0,host". `threads` is for contexts that are named. With a `group`, all its ranks make the same calls.

    Threads that share one take turns, each for a whole call. Ctrl-C ends a call within a step or a chunk of its input.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        device: str | Context | Sequence[Context] = "auto",
        *,
        dtype: Literal["f32", "bf16"] | None = None,
        sequences: int | None = None,
        cache_tokens: int | None = None,
        cache: CacheFormat = "wide",
        indexer_keys: CacheFormat = "wide",
        hadamard: bool = False,
        drafts: int = 0,
        memory_limits: Sequence[int] = (),
        latent_norm_eps: float | None = None,
        threads: int = 0,
        group: Group | None = None,
    ) -> None:
        if isinstance(device, str):
            device = [Context(name, threads=threads) for name in device.split(",")]
        elif threads:
            raise _abi.Error("Decoder: a Context has its own number of threads")
        self.contexts = (device,) if isinstance(device, Context) else tuple(device)
        if not self.contexts or len(memory_limits) > len(self.contexts):
            raise _abi.Error("Decoder: expected a device or more, and at most a limit a device")
        first, *more = self.contexts
        options = _structs.DecoderOptions(
            type=0 if dtype is None else _abi.choose("dtype", dtype, TYPES, 1),
            latent_cache=_abi.choose("cache", cache, get_args(CacheFormat)),
            key_cache=_abi.choose("indexer_keys", indexer_keys, get_args(CacheFormat)),
            hadamard=hadamard,
            sequences=_abi.fitting("sequences", _abi.given("sequences", sequences)),
            cache_tokens=_abi.fitting("cache_tokens", _abi.given("cache_tokens", cache_tokens)),
            drafts=_abi.fitting("drafts", drafts),
            latent_norm_eps=_abi.given("latent_norm_eps", latent_norm_eps),
            more_context_count=len(more),
            more_contexts=(c_void_p * len(more))(*(ctx._handle for ctx in more)),
            memory_limits=integers("a limit", c_int64, [*memory_limits, *[0] * len(self.contexts)]),
            group=group._handle if group else None,
            should_stop=should_stop,
        )
        self._handle, raw = c_void_p(), _structs.ModelInfo()
        self._jobs: set[Job] = set()
        self._close = weakref.finalize(self, _close, self._handle, self.contexts, self._jobs, group)
        with _holding(self.contexts):
            call_interruptibly("decoder_open", first._handle, os.fsencode(folder), byref(options), byref(self._handle))
        self._call("decoder_info", byref(raw))
        self.info = _info_of(raw)

    def close(self) -> None:
        """A generation that is still running ends with Error."""
        self._close()

    def holdings(self) -> list[Holding]:
        """For each of its devices."""
        found = [_structs.Holding() for _ in self.contexts]
        for device, raw in enumerate(found):
            self._call("decoder_holding", c_int64(device), byref(raw))
        return [Holding(raw.layers, raw.experts, raw.expert_bytes, raw.bytes) for raw in found]

    def length(self, sequence: int = 0) -> int:
        length = c_int64()
        self._call("decoder_length", c_int64(_abi.fitting("sequence", sequence)), byref(length))
        return length.value

    def truncate(self, sequence: int, length: int) -> None:
        self._call("decoder_truncate", *(c_int64(_abi.fitting("a number", value)) for value in (sequence, length)))

    def fork(self, source: int, target: int) -> None:
        """Gives the empty sequence `target` the tokens of `source`, whose pages it shares."""
        self._call("decoder_fork", *(c_int64(_abi.fitting("a sequence", value)) for value in (source, target)))

    def step(
        self, inputs: Sequence[StepInput], max_new: int = 1, *, log_probabilities: bool = False, likeliest: int = 0
    ) -> list[StepOutput]:
        """Continues any set of sequences, each by up to `max_new` ids. `forward` has taken all but its last token."""
        kept: list[object] = []
        rows = (_structs.StepInput * len(inputs))(*(one._in_c(kept) for one in inputs))
        most = min(_abi.fitting("max_new", _abi.given("max_new", max_new)), _MOST_STEPS)
        options = _structs.StepOptions(most, _abi.fitting("likeliest", likeliest))
        results = Results(len(inputs), max(most, 0), log_probabilities, min(max(likeliest, 0), _MOST_LIKELIEST))
        self._call("step", c_int64(len(inputs)), rows, byref(options), *results.arrays)
        return [results.of(row) for row in range(len(inputs))]

    def forward(self, inputs: Mapping[int, Sequence[int]], logits: Array | None = None) -> None:
        """Appends tokens to sequences. `logits`, f32 [inputs, vocabulary], gets those of each one's last token."""
        call = Call("forward")
        view, sequences = call.view("logits", logits, True), integers("a sequence", c_int64, inputs)
        lists = _token_lists(list(inputs.values()))
        # A decode step cannot be cut short, and is spared a thread.
        run = call_interruptibly if len(lists[1]) > len(inputs) else _abi.call
        with _holding(self.contexts), call.on(self.contexts[0]):
            run("decoder_forward", self._handle, c_int64(len(inputs)), sequences, *lists, byref(view))

    def stream(
        self,
        prompts: Sequence[Sequence[int]],
        max_new: int = 32,
        sampling: Sampling = _GREEDY,
        *,
        ignore_end_ids: bool = False,
        start: Start = "fresh",
    ) -> Generator[tuple[int, int], None, None]:
        """Puts prompts[s] in sequence s, and yields (sequence, id) as ids come. Closing it ends the generation."""
        yield from self._generation(prompts, max_new, sampling, ignore_end_ids, start).results()

    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        max_new: int = 32,
        sampling: Sampling = _GREEDY,
        *,
        ignore_end_ids: bool = False,
        start: Start = "fresh",
    ) -> list[list[int]]:
        """All of `stream`'s ids, for each prompt."""
        ids: list[list[int]] = [[] for _ in prompts]
        with closing(self.stream(prompts, max_new, sampling, ignore_end_ids=ignore_end_ids, start=start)) as coming:
            for sequence, token in coming:
                ids[sequence].append(token)
        return ids

    def _generation(
        self, prompts: Sequence[Sequence[int]], max_new: int, sampling: Sampling, ignore_end_ids: bool, start: Start
    ) -> Job:
        """It runs to its end whether or not its ids are read, so an open stream holds no one up for ever."""
        most = min(_abi.fitting("max_new", max_new), self.info.context_limit)
        generation = _structs.Generation(most, sampling._in_c(), ignore_end_ids)
        generation.start = _abi.choose("start", start, get_args(Start))
        outputs = (c_int64 * len(prompts))(), (c_int32 * (len(prompts) * max(most, 0)))()
        arguments = (c_int64(len(prompts)), *_token_lists(prompts), byref(generation), *outputs)

        def work(job: Job) -> None:
            generation.on_token = _structs.OnToken(lambda _, sequence, token: job.put((sequence, token)))
            with _holding(self.contexts, job):
                _abi.call("generate", self._handle, *arguments)

        self._jobs -= {job for job in list(self._jobs) if not job.is_alive()}
        self._jobs.add(job := Job(work))
        return job

    def _wait(self) -> None:
        """For the generations that have been asked for."""
        for job in list(self._jobs):
            job.wait()

    def _call(self, function: str, *arguments: Any) -> None:
        with _holding(self.contexts):
            _abi.call(function, self._handle, *arguments)
