import pytest
import torch
from torch import istft

from tests.pytorch.operators.comparing import assert_all_agree

pytestmark = pytest.mark.slow

SETTINGS = {
    "speech": {"n_fft": 400, "hop_length": 160, "window": torch.hann_window(400)},
    "short_window": {"n_fft": 32, "hop_length": 5, "win_length": 21, "window": torch.hamming_window(21)},
    "odd": {"n_fft": 15, "win_length": 12, "normalized": True},
    "whole": {"n_fft": 16, "center": False, "onesided": False},
}


@pytest.mark.filterwarnings("ignore:A window was not provided", "ignore:The length of signal")
def test_both_transforms_take_any_length_and_batch():
    def variants(x):
        found = {}
        for name, settings in SETTINGS.items():
            pairs = found[name] = torch.view_as_real(torch.stft(x, **settings, return_complex=True))
            length = {"speech": x.shape[1], "whole": 500}.get(name)
            found[f"{name}_back"] = torch.istft(torch.view_as_complex(pairs.tanh()), **settings, length=length)
        return found

    assert_all_agree(variants, "batch,n", (1, 333), (3, 1001), dims={"n": 640})


@pytest.mark.parametrize("frames", [6, "frames"])
def test_a_spectrum_may_be_built_from_its_parts(frames):
    window = torch.hann_window(20)

    def variants(x):
        return {
            "polar": istft(torch.polar(x[0].exp(), x[1]), 20, 5, window=window),
            "complex": torch.complex(x, x.cos()).istft(20, 7, window=window, length=7 * x.shape[2] - 9),
        }

    assert_all_agree(variants, f"2,11,{frames}", (2, 11, 6), (2, 11, 6 if frames == 6 else 2))
    assert istft is torch.istft


def test_the_first_and_last_bins_have_no_imaginary_part():
    def variants(x):
        return {"phase": torch.stft(x, 20, window=torch.hann_window(20), return_complex=True).angle()[::10, 2:-2]}

    assert_all_agree(variants, "200", (200,))


def test_windows_that_forward_makes():
    def variants(x):
        windows = torch.hamming_window(24), torch.hamming_window(24, periodic=False), torch.hann_window(x.shape[0])
        return {f"window_{index}": x * window for index, window in enumerate(windows)}

    assert_all_agree(variants, "24", (24,), opset=13)
