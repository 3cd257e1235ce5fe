"""Passing data to and from another interpreter, and that interpreter's entry point.

This file and the workers keep to Python 3.6, and import nothing of onnxport. A message is JSON in which each NumPy
array is a reference into one raw file, so nothing is pickled. Messages are numbered files in a scratch folder, so the
exchange works whatever user code does to the standard streams.
"""

import contextlib
import importlib
import itertools
import json
import os
import sys
import threading
import time
import traceback
import types
from typing import Any, Callable, Dict, Iterator, List, Optional

_STACK_BYTES = 1 << 26
"""Tracing nests calls deeply, and on some systems a new thread has a small stack."""


def _patiently(action: Callable[..., Any], *paths: str) -> Any:
    """On Windows, a file is out of reach while it is being renamed, or while a virus scanner reads it."""
    for _ in range(200 if os.name == "nt" else 0):
        try:
            return action(*paths)
        except PermissionError:
            time.sleep(0.01)
    return action(*paths)


def write_message(path: str, message: Any) -> None:
    with open(path + ".bin", "wb") as blob:

        def encode(item: Any) -> Any:
            if not hasattr(item, "dtype") or item.dtype.kind not in "biuf":
                raise TypeError("cannot send a {}".format(type(item).__name__))
            if type(item).__name__ != "ndarray" and item.shape == ():
                return item.item()
            blob.write(bytes(-blob.tell() % 64))
            reference = {"__array__": [blob.tell(), item.dtype.str, list(item.shape)]}
            blob.write((item if item.flags.c_contiguous else item.copy()).reshape(-1).data)
            return reference

        text = json.dumps(message, default=encode)
    with open(path + ".part", "w") as file:
        file.write(text)
    _patiently(os.replace, path + ".part", path)


def read_message(path: str) -> Any:
    """Arrays are copy-on-write views of the mapped file, except on Windows, which cannot delete a mapped file."""
    blob: List[Any] = []

    def decode(item: Dict[str, Any]) -> Any:
        if "__array__" not in item:
            return item
        import numpy as np

        offset, dtype, shape = item["__array__"]
        if 0 in shape:
            return np.empty(shape, dtype)
        if not blob:
            data = path + ".bin"
            blob.append(np.fromfile(data, np.uint8) if os.name == "nt" else np.memmap(data, np.uint8, "c"))
        return np.ndarray(shape, dtype, blob[0], offset)

    with _patiently(open, path) as file:
        return json.load(file, object_hook=decode)


def take_message(path: str) -> Any:
    """Read a message and remove its files."""
    try:
        return read_message(path)
    finally:
        _patiently(os.remove, path)
        _patiently(os.remove, path + ".bin")


def pauses() -> Iterator[float]:
    """The seconds to sleep between looks for a message: short at first, and never over 10 ms."""
    return (min(0.0005 * look, 0.01) for look in itertools.count(1))


def _import(script: str) -> Any:
    """The script's folder becomes a package, so that it can use relative imports."""
    package = types.ModuleType("onnxport_worker")
    package.__path__ = [os.path.dirname(script)]
    sys.modules[package.__name__] = package
    return importlib.import_module(package.__name__ + "." + os.path.splitext(os.path.basename(script))[0])


def _failure(error: Exception) -> Dict[str, str]:
    with contextlib.suppress(Exception):  # user code may have closed or replaced the stream
        traceback.print_exc()
    return {"error": str(error), "type": type(error).__name__}


def _flush() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            with contextlib.suppress(OSError):
                stream.flush()


def _answer(worker: Any, request_path: str, reply_path: str) -> Optional[Callable[[], None]]:
    """A function may return another one, which wants the main thread for itself."""
    try:
        call = take_message(request_path)
        result = getattr(worker, call["function"])(call["request"])
        _flush()
        write_message(reply_path, {"result": {} if callable(result) else result})
        return result if callable(result) else None
    except Exception as error:
        failure = _failure(error)
        _flush()
        write_message(reply_path, failure)
        return None


def serve(script: str, folder: str) -> None:
    """Answer requests until the folder is removed. If the script cannot be imported, every reply says so."""
    try:
        worker, failure = _import(script), None
    except Exception as error:
        worker, failure = None, _failure(error)
    _flush()
    _serve_from(0, worker, failure, folder)


def _serve_from(first: int, worker: Any, failure: Optional[Dict[str, str]], folder: str) -> None:
    for number in itertools.count(first):
        request, reply = (os.path.join(folder, name + str(number)) for name in ("request", "reply"))
        waits = pauses()
        while not os.path.exists(request):
            if not os.path.isdir(folder):
                os._exit(0)  # several old frameworks crash or hang while shutting down
            time.sleep(next(waits))
        if failure:
            write_message(reply, failure)
            continue
        task = _answer(worker, request, reply)
        if task:
            usual = threading.stack_size(_STACK_BYTES)
            server = threading.Thread(target=_serve_from, args=(number + 1, worker, None, folder))
            server.start()
            threading.stack_size(usual)
            task()
            server.join()


if __name__ == "__main__":
    del sys.path[0]  # this folder's modules must not hide the framework's
    serve(sys.argv[1], sys.argv[2])
