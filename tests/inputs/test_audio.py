"""WAV files in each encoding that recorders write."""

import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from onnxport._base.problems import InvalidError, UnavailableError
from onnxport._inputs.audio import Sound, read_sound

pytestmark = pytest.mark.usefixtures("empty_folder")

PCM_GUID = bytes.fromhex("0100000000001000800000aa00389b71")


def wav(encoding, width, data, *, channels=1, extension=b""):
    form = struct.pack("<HHIIHH", encoding, channels, 8000, 0, width * channels, 8 * width) + extension
    chunks = [(b"fmt ", form), (b"LIST", b"odd"), (b"data", data)]
    body = b"".join(name + struct.pack("<I", len(part)) + part + bytes(len(part) % 2) for name, part in chunks)
    return b"RIFF" + struct.pack("<I", len(body) + 4) + b"WAVE" + body


@pytest.mark.parametrize(
    "content",
    [
        wav(1, 1, bytes([192, 0])),
        wav(1, 2, struct.pack("<4h", 2**13, 3 * 2**13, -(2**15), -(2**15)), channels=2),
        wav(1, 3, bytes([0, 0, 0x40, 0, 0, 0x80])),
        wav(1, 2, struct.pack("<2h", 2**14, -(2**15))).replace(b"data\4\0\0\0", b"data\xff\xff\xff\xff"),  # piped
        wav(3, 4, struct.pack("<2f", 0.5, -1)),
        wav(0xFFFE, 4, struct.pack("<2i", 2**30, -(2**31)), extension=struct.pack("<HHI", 22, 32, 0) + PCM_GUID),
    ],
)
def test_every_encoding_gives_the_same_samples(content):
    Path("sound.wav").write_bytes(content)
    sound = read_sound("sound.wav")
    assert (sound.samples.tolist(), sound.rate) == ([0.5, -1], 8000)


@pytest.mark.parametrize("content", [b"ID3 an MP3", wav(0x7777, 1, b"ab"), wav(1, 2, b""), wav(1, 2, b"abcd")[:30]])
def test_anything_else_is_refused_by_name(content):
    Path("sound.wav").write_bytes(content)
    with pytest.raises(InvalidError, match=r"sound\.wav: .*ffmpeg"):
        read_sound("sound.wav")


def test_a_compressed_sound_is_read_unless_it_claims_too_many_samples():
    soundfile.write("sound.flac", [0.5, -1], 8000)
    assert read_sound("sound.flac").samples.tolist() == [0.5, -1]
    content = bytearray(Path("sound.flac").read_bytes())
    content[22] = 0xFF  # the high byte of the number of samples
    Path("sound.flac").write_bytes(content)
    with pytest.raises(InvalidError, match="elements in the sound"):
        read_sound("sound.flac")


def test_a_sound_of_unknown_length_is_refused_with_the_cause():
    soundfile.write("sound.flac", [0.5, -1], 8000)
    content = bytearray(Path("sound.flac").read_bytes())
    content[22:26] = bytes(4)  # the number of samples
    Path("sound.flac").write_bytes(content)
    with pytest.raises(InvalidError, match=r"does not state its length.*ffmpeg"):
        read_sound("sound.flac")


def test_without_soundfile_the_error_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    Path("sound.wav").write_bytes(wav(1, 1, b"ab"))
    with pytest.raises(UnavailableError, match="pip install soundfile"):
        read_sound("sound.wav")


def test_resampling_keeps_a_low_tone_and_drops_one_that_would_alias():
    def tone(pitch, rate):
        return np.sin(2 * np.pi * pitch * np.arange(rate) / rate)

    sound = Sound(tone(440, 44100) + tone(12000, 44100), 44100)
    np.testing.assert_allclose(sound.at_rate(16000), tone(440, 16000), atol=1e-5)
