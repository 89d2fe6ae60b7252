"""Run the original model for what its requests depend on: a recording's language and text, and a stream's states.

It is a server of its own, since the builder's tools take longer to import than this takes to run.
"""

from io import BufferedIOBase
from itertools import cycle, islice
from typing import Any

import numpy as np
import onnxruntime as ort

from bench.core.outputs import read_feed
from bench.core.request import SessionCall
from bench.worker.generation import decoder_steps, greedy_tokens
from bench.worker.streams import split_stream
from bench.worker.wire import answer


class Rehearsal:
    """Each public method answers a message."""

    def load(self, models: dict[str, str], custom_ops: list[str]) -> dict[str, Any]:
        options = ort.SessionOptions()
        for library in custom_ops:
            options.register_custom_ops_library(library)
        providers = ["CPUExecutionProvider"]
        self._sessions = {name: ort.InferenceSession(path, options, providers) for name, path in models.items()}
        self._devices = {name: {"device_type": "cpu", "device_id": 0} for name in models}
        return {}

    def likeliest(self, request: dict[str, Any], among: list[int]) -> dict[str, Any]:
        """For each sequence, which of these tokens best follows the first start token."""
        feed = read_feed(SessionCall(**request["calls"][0]))
        feed["decoder_input_ids"] = feed["decoder_input_ids"][:, :1]
        steps = decoder_steps(self._sessions, self._devices, request["settings"], feed, 0)
        return {"tokens": [among[best] for best in next(steps)[:, -1, among].argmax(-1)]}

    def continuation(self, request: dict[str, Any]) -> dict[str, Any]:
        """The tokens that the model writes, as many as the feed has room for."""
        feed = read_feed(SessionCall(**request["calls"][0]))
        tokens = greedy_tokens(self._sessions, self._devices, request["settings"], feed, feed["continuation"].size)
        return {"tokens": [int(own[0]) for own in tokens]}

    def follow(
        self, call: dict[str, Any], state: dict[str, str], count: int, kept: dict[str, str], most_bytes: int
    ) -> dict[str, Any]:
        """The shapes of the state that each chunk of a stream takes. Its chunks repeat until there are `count`.

        `kept` has a file for some chunks' numbers, to save their state in. A `failure` is the last chunk's.
        """
        session = self._sessions[call["session"]]
        states, chunks = split_stream(read_feed(SessionCall(**call)), state)
        shapes = []
        for number, chunk in enumerate(islice(cycle(chunks), count), 1):
            shapes.append({name: array.shape for name, array in states.items()})
            if str(number) in kept:
                np.savez(kept[str(number)], *states.values())
            if sum(array.nbytes for array in states.values()) > most_bytes:
                return {"shapes": shapes, "failure": "its state is too large for the free memory"}
            try:
                states = dict(zip(state, session.run([*state.values()], chunk | states), strict=True))
            except Exception as error:  # ORT's exceptions share no other base class.
                return {"shapes": shapes, "failure": str(error)}
        return {"shapes": shapes, "failure": ""}


def serve(requests: BufferedIOBase, channel: BufferedIOBase) -> None:
    answer(Rehearsal(), requests, channel)
