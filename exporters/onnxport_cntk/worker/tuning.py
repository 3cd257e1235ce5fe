"""Making CNTK 2.7 faster on a CPU. MKL reads these settings when it first computes something."""

import os
import re


def let_idle_threads_sleep() -> None:
    """They would spin, and take the processor from ONNX Runtime, which runs at the same time."""
    os.environ.setdefault("KMP_BLOCKTIME", "0")


def use_avx2_on_amd() -> None:
    """CNTK's copy of MKL takes any processor that Intel did not make for one without AVX, which halves its speed."""
    try:
        with open("/proc/cpuinfo") as file:
            processor = file.read(8192)
    except OSError:
        return
    if "AuthenticAMD" in processor and all(re.search(r"\b{}\b".format(flag), processor) for flag in ("avx2", "fma")):
        os.environ.setdefault("MKL_DEBUG_CPU_TYPE", "5")
        os.environ.setdefault("MKL_VML_DEBUG_CPU_TYPE", "5")
