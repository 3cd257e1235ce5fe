"""Reading a sound file."""

from __future__ import annotations

import io
from dataclasses import dataclass

import numpy as np

from onnxport._base.limits import require_size
from onnxport._base.problems import InvalidError, StrPath, UnavailableError
from onnxport._base.specs import Array
from onnxport._formats.sniff import require_file
from onnxport._process.envs.store import pip_command

_UNKNOWN_LENGTH = 2**63 - 1


@dataclass(frozen=True)
class Sound:
    samples: Array
    """One channel, from -1 to 1."""
    rate: int

    def at_rate(self, rate: int) -> Array:
        """Resampled through the spectrum, which drops the frequencies that the new rate cannot hold."""
        if rate == self.rate:
            return self.samples
        count = max(1, round(len(self.samples) * rate / self.rate))
        require_size((count,), "the resampled sound")
        return (np.fft.irfft(np.fft.rfft(self.samples), count) * count / len(self.samples)).astype(np.float32)


def read_sound(path: StrPath) -> Sound:
    """Read WAV, FLAC or any other format that libsndfile knows. The channels are averaged."""

    def refusal(cause: str) -> InvalidError:
        return InvalidError("bad_audio", cause, advice="Convert it, as with `ffmpeg -i FILE sound.wav`.", file=path)

    data = require_file(path).read_bytes()
    try:
        import soundfile
    except (ImportError, OSError) as error:  # OSError if the package is there but libsndfile is not
        cause = f"--audio needs the soundfile package, which does not load ({error})."
        raise UnavailableError("not_installed", cause, advice=f"Run: {pip_command('soundfile')}") from None
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            if file.frames == _UNKNOWN_LENGTH:
                raise refusal("the file does not state its length, as happens when it is written through a pipe.")
            is_stored = file.frames * file.channels <= len(data)  # a compressed file may claim any length
            require_size((file.frames, file.channels), "the sound", path, stored=is_stored)
            samples, rate = file.read(file.frames, always_2d=True), file.samplerate
    except soundfile.LibsndfileError as error:
        raise refusal(f"this is not a sound that can be read ({error.error_string.rstrip('.')}).") from None
    if not len(samples):
        raise refusal("the file holds no sound, or is damaged.")
    return Sound(np.nan_to_num(samples, copy=False).mean(axis=1).astype(np.float32), rate)
