"""Runs many small models in one runtime. It starts once and forks for each, so a crash costs only that model."""

import os
import runpy

import numpy as np


def _run(load, task):
    try:
        np.savez(task["model"] + ".npz", *[np.array(output) for output in load(task)()])
    except Exception as error:
        with open(task["model"] + ".txt", "w") as file:
            file.write(" ".join(str(error).split())[:300])


def _result(path):
    if os.path.exists(path + ".txt"):
        with open(path + ".txt") as file:
            return file.read()
    if not os.path.exists(path + ".npz"):
        return "crashed"
    with np.load(path + ".npz") as arrays:
        return [arrays[name] for name in arrays.files]


def main(request):
    load = runpy.run_path(request["worker"])["load"]
    for task in request["tasks"]:
        task["feed"] = {name: np.array(array) for name, array in task["feed"].items()}
        if os.fork() == 0:
            _run(load, task)
            os._exit(0)
        os.wait()
    return [_result(task["model"]) for task in request["tasks"]]
