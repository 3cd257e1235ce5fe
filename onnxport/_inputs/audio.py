"""Reading a WAV file. The standard library's reader takes neither floats nor the extensible format."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxport._base.limits import require_size
from onnxport._base.problems import InvalidError, StrPath
from onnxport._base.specs import Array
from onnxport._formats.sniff import head, require_file

_INTEGER, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE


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


def read_wav(path: StrPath) -> Sound:
    def refusal(cause: str) -> InvalidError:
        return InvalidError("bad_audio", cause, advice="Convert it, as with `ffmpeg -i FILE sound.wav`.", file=path)

    start = head(path)
    if start[:4] != b"RIFF" or start[8:12] != b"WAVE":
        require_file(path)
        raise refusal("this is not a WAV file.")
    chunks = dict(_chunks(Path(path).read_bytes()))
    form, data = chunks.get(b"fmt ", b""), chunks.get(b"data", b"")
    encoding, channels, rate, _, frame, _ = struct.unpack_from("<HHIIHH", form.ljust(16, b"\0"))
    if not (channels and rate and frame) or frame % channels or len(data) < frame:
        raise refusal("the file holds no sound, or is damaged.")
    if encoding == _EXTENSIBLE:
        encoding = int.from_bytes(form[24:26], "little")
    width, data = frame // channels, data[: len(data) // frame * frame]
    if encoding == _FLOAT and width in (4, 8):
        samples = np.nan_to_num(np.frombuffer(data, f"<f{width}"))
    elif encoding == _INTEGER and width == 1:
        samples = np.frombuffer(data, np.uint8) / 128 - 1
    elif encoding == _INTEGER and width <= 4:
        widened = np.pad(np.frombuffer(data, np.uint8).reshape(-1, width), ((0, 0), (4 - width, 0)))
        samples = widened.view("<i4") / 2**31
    else:
        raise refusal("the sound is compressed, and only plain integers or floats can be read.")
    return Sound(samples.reshape(-1, channels).mean(axis=1).astype(np.float32), rate)


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """A recorder that writes to a pipe gives the last chunk a size that is too large, which does no harm here."""
    offset = 12
    while offset + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, offset)
        yield name, data[offset + 8 : offset + 8 + size]
        offset += 8 + size + size % 2
