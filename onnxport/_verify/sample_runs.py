"""Taking a file through all of the user's samples, beside its framework or alone, and scoring its answers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence

from onnxport._answers.accuracy import Accuracy, Scoring
from onnxport._base.problems import Progress
from onnxport._base.specs import Arrays
from onnxport._inputs.dataset import Dataset
from onnxport._runtime.ort import OrtError
from onnxport._verify.replay import Replay
from onnxport._verify.running import fails_on
from onnxport._verify.runs import Run


class SampleRuns:
    def __init__(self, dataset: Dataset, labels: Sequence[str] | None, progress: Progress) -> None:
        self.dataset, self._progress = dataset, progress
        self._scoring = Scoring(dataset, labels) if dataset.truth else None

    def beside_framework(self, run_both: Callable[[str, Arrays], Run], outputs: Sequence[str]) -> Iterator[Run]:
        """`run_both` gets a sample's name and its batch. A batch is scored once its run has been compared."""
        for batch in self.dataset.batches(self._progress, "Verifying"):
            yield (run := run_both(self.dataset.name(batch.indices[0]), batch.feed))
            if self._scoring:
                self._scoring.add(batch, *({name: side[name] for name in outputs} for side in (run.got, run.want)))

    def alone(self, run: Callable[[Arrays], Arrays], replay: Replay | None) -> int:
        """Returns the number of runs. If the samples are the recording's own, its outputs are the original's."""
        is_recorded = replay and self.dataset.files == [os.fspath(replay.path)]
        count = 0
        for batch in self.dataset.batches(self._progress):
            try:
                results, count = run(batch.feed), count + 1
            except OrtError as error:
                raise fails_on(self.dataset.name(batch.indices[0]), error) from None
            if self._scoring:
                self._scoring.add(batch, results, replay.outputs_on(batch) if replay and is_recorded else None)
        return count

    def answers(self) -> Arrays:
        """The framework's, for a recording."""
        return self._scoring.original_answers() if self._scoring else {}

    def accuracy(self, replay: Replay | None) -> Accuracy | None:
        return self._scoring.accuracy(replay.recording.answers if replay else None) if self._scoring else None
