"""A task that has an encoder and a decoder: the decoder's samples, and judging the two together."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxport._base.job import Sample
from onnxport._base.specs import Array, Arrays
from onnxport._formats.clients import CONFIG, ENCODER
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import OnnxFile, input_specs
from onnxport._formats.opening import open_model
from onnxport._inputs.data import UserSamples
from onnxport._inputs.dataset import Dataset
from onnxport._inputs.matching import feed_from
from onnxport._inputs.texts import IDS, MASK, completed, next_step
from onnxport._optimize.judging import judging_session
from onnxport._optimize.request import Request
from onnxport._optimize.sampling import MOST_HELD, with_texts
from onnxport._runtime.ort import Session
from onnxport._verify.purpose import Purpose
from onnxport._verify.similarity import Similarity, Tally

STATES = "encoder_hidden_states"
_DECODED = 12
"""On how many tokens of each sample a decoder is judged, if the user gives none."""


@dataclass
class TwoGraphs:
    """Its methods raise `OrtError`."""

    decoder: OnnxFile
    request: Request
    home: Path
    """The task's folder."""

    def __post_init__(self) -> None:
        self._runs: list[tuple[Arrays, Sample]] = []
        """Each feed of the encoder, with the decoder's sample that follows from it."""

    def decoder_samples(self) -> list[Sample]:
        """With the user's `decoder_input_ids`, or else the tokens that the original chooses."""
        encoder = open_model(self.decoder.path.with_name(ENCODER))
        encoding, decoding = Session(encoder.path), Session(self.decoder.path)
        start = json.loads((self.home / CONFIG).read_bytes()).get("decoder_start_token_id") or 0
        for name, feed, tokens in self._encoder_feeds(encoder):
            context = {STATES: _first(encoding.run(feed))}
            context |= {"encoder_attention_mask": feed[MASK]} if MASK in feed else {}
            ids = self._greedy(decoding, context, start) if tokens is None else tokens
            self._runs.append((feed, Sample(name, self._feed(context | {IDS: ids}))))
        return [sample for _, sample in self._runs]

    def together(self, new: Path) -> Similarity:
        """How alike the answers are when the decoder in this folder reads the states of the encoder beside it."""
        precision, original = self.request.precision, Session(self.decoder.path)
        encoder, decoder = (judging_session(open_model(new / x), precision) for x in (ENCODER, self.decoder.path.name))
        tally = Tally(Purpose.of(self.decoder.model, None))
        for feed, sample in self._runs:
            got = decoder.run(sample.arrays | {STATES: _first(encoder.run(feed))})
            tally.add(got, original.run(sample.arrays), len(sample.arrays[IDS]), sample.arrays)
        return tally.result()

    def _encoder_feeds(self, encoder: OnnxFile) -> Iterator[tuple[str, Arrays, Array | None]]:
        """Each with its name and with the user's tokens for the decoder. Many samples are thinned out evenly."""
        specs, metadata = input_specs(encoder.model), read_metadata(encoder.model)
        given = with_texts(self.request, encoder, self.home).samples
        sources = [UserSamples([sample]) for sample in given.data[:: len(given.data) // MOST_HELD + 1]]
        for source in sources + [UserSamples((), given.photos)] * bool(given.photos):
            name = source.data[0].name if source.data else "the photos"
            tokens = source.data[0].arrays.get("decoder_input_ids") if source.data else None
            for batch in Dataset(specs, metadata, source, self.request.photo_options, []).spread(MOST_HELD):
                first = batch.indices[0]
                yield name, batch.feed, None if tokens is None else tokens[first : first + batch.rows]

    def _feed(self, arrays: Arrays) -> Arrays:
        specs = input_specs(self.decoder.model)
        return feed_from(completed(arrays, specs), specs, self.decoder.path)

    def _greedy(self, session: Session, context: Arrays, start: int) -> Array:
        ids = np.full((len(context[STATES]), 1), start, np.int64)
        feed = self._feed(context | {IDS: ids})
        while ids.shape[1] < _DECODED:
            results = session.run(feed)
            chosen = _first(results)[:, -1].argmax(-1)[:, None]
            ids, step = np.hstack([ids, chosen]), next_step(feed, results, 1)
            feed = step | {IDS: chosen} if step else self._feed(context | {IDS: ids})
        return ids


def _first(results: Arrays) -> Array:
    return next(iter(results.values()))
