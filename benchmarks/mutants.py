"""Plant one fault at a time in right models, and count the faults that verification catches.

    python -m benchmarks.mutants families WORK --count 5          # small models, each in right and wrong forms
    python -m benchmarks.mutants plant WORK --corpus FOLDER...    # export, plant, and keep the faults that show
    python -m benchmarks.mutants verify WORK                      # with any release of onnxport

A corpus case is a folder with a `case.json` and an `io.npz`. The reference is the model without the fault, so this
measures verification's inputs and its measure. A planted fault gets no real input. Only the public interface is used.
"""

import argparse
import itertools
import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import onnxport
from benchmarks.mutant_families import FAMILIES
from benchmarks.mutant_sources import export_sources
from benchmarks.mutations import MUTATIONS
from onnxport.plugin import Conversion, Exporter, Reference, ReferenceFailed

SHOWS = 1e-3
"""A fault counts if it changes an output by this share of its largest value, on a real input or the larger sample."""
SAMPLES = 32
ROUTES = ("export", "export --data", "export --expect", "compare", "compare --data")


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def mutant_of(model, kind, seed):
    mutant = onnx.ModelProto.FromString(model.SerializeToString())
    mutation = next(mutation for mutation in MUTATIONS if mutation.__name__ == kind)
    return mutant if mutation(mutant, np.random.default_rng(seed)) else None


def larger_sample(model, real):
    """The real input, then shifted and rescaled copies of it and random values, at several batch sizes."""
    rng = np.random.default_rng(1)
    batched = all(x.type.tensor_type.shape.dim[0].dim_param for x in model.graph.input)
    yield real
    for index in range(SAMPLES):
        feed = {}
        for name, array in real.items():
            array = np.concatenate([array[:1]] * (1 + index % 4)) if batched else array
            if array.dtype.kind == "f" and (array != np.round(array)).any() | (np.abs(array).max() > 1):
                shifted = np.roll(array, rng.integers(array.shape[-1]), -1) * rng.uniform(0.5, 1.2)
                array = [shifted, shifted, rng.standard_normal(array.shape), rng.random(array.shape)][index // 8]
            feed[name] = array.astype(real[name].dtype)
        yield feed


def answers_of(model, real):
    """Each sample that the right model can take, with its results. Rescaled token ids may miss an embedding's table."""
    session = session_of(model)
    for feed in larger_sample(model, real):
        try:
            wanted = session.run(None, feed)
        except InvalidArgument:
            continue
        if all(np.isfinite(array).all() for array in wanted):
            yield feed, wanted


def shows(mutant, answers):
    """None if the mutant does not even run on the real input, which any check would notice."""
    try:
        onnx.checker.check_model(mutant, full_check=True)
        session = session_of(mutant)
        for feed, wanted in answers:
            for got, want in zip(session.run(None, feed), wanted, strict=True):
                if got.shape != want.shape:
                    return None
                if not np.abs(got.astype(float) - want).max(initial=0) <= SHOWS * np.abs(want).max(initial=0):
                    return True
    except Exception:
        return None
    return False


def plant(work, corpus, count):
    faults = []
    for path, real in export_sources(work, corpus):
        model = onnx.load(path)
        answers = list(answers_of(model, real))
        seen = set()
        for kind, seed in ((mutation.__name__, seed) for mutation in MUTATIONS for seed in range(count)):
            mutant = mutant_of(model, kind, [seed, len(model.graph.node)])
            if mutant and (content := hash(mutant.SerializeToString())) not in seen and shows(mutant, answers):
                seen.add(content)
                faults.append({"model": path.name, "kind": kind, "seed": [seed, len(model.graph.node)]})
        print(f"{path.name}: {len(seen)} faults show", flush=True)
    (work / "faults.json").write_text(json.dumps(faults))


class Original(Reference):
    name = "the model without the fault"

    def __init__(self, model):
        self._session = session_of(model)

    def run(self, feeds, names):
        try:
            return [dict(zip(names, self._session.run(list(names), feed), strict=True)) for feed in feeds]
        except Exception as error:
            raise ReferenceFailed(str(error)) from None


class MutantExporter(Exporter):
    def convert(self, job):
        model = onnx.load(job.source)
        if "source" in job.args:  # a family's variant, with its source or else with no framework
            return Conversion(model=model, reference=job.args["source"] and Original(onnx.load(job.args["source"])))
        mutant = mutant_of(model, job.args["kind"], job.args["seed"]) if job.args else model
        return Conversion(model=mutant, reference=Original(model))


def register_exporter(work):
    record = work / "mutants-0.dist-info"
    record.mkdir(exist_ok=True)
    (record / "METADATA").write_text("Name: mutants\nVersion: 0\n")
    (record / "entry_points.txt").write_text("[onnxport.exporters]\nmutant = benchmarks.mutants:MutantExporter\n")
    sys.path.append(str(work))


def verdicts_of(name, seed, work, routes=ROUTES):
    """For each variant of a family and each route: the two names, whether the variant is right, and the verdict."""
    family, data, recording = FAMILIES[name](seed), work / "data.npz", work / "io.npz"
    source = family.save(work / "source.onnx")
    session = session_of(onnx.load(source))
    wanted = dict(zip((info.name for info in session.get_outputs()), session.run(None, family.real), strict=True))
    np.savez(data, **family.real)
    np.savez(recording, **{f"in/{k}": x for k, x in family.real.items()}, **{f"out/{k}": y for k, y in wanted.items()})

    def export(model, source, **options):
        return onnxport.export(model, work / "out.onnx", framework="mutant", args={"source": source}, **options)

    calls = {
        "export": lambda model: export(model, source),
        "export --data": lambda model: export(model, source, data=data),
        "export --expect": lambda model: export(model, None, expect=recording),
        "compare": lambda model: onnxport.compare(source, model),
        "compare --data": lambda model: onnxport.compare(source, model, data=data),
    }
    for variant in family.right | family.wrong:
        model = family.save(work / "variant.onnx", variant)
        if variant in family.wrong:
            results = zip(session_of(onnx.load(model)).run(None, family.real), wanted.values(), strict=True)
            assert not all(np.array_equal(got, want) for got, want in results), f"{name}: {variant} is not wrong"
        for route in routes:
            report = calls[route](model)
            assert report.status in ("ok", "mismatch") or report.problems[0].code == "unproven", report.problems
            yield variant, route, variant in family.right, report.verification.verdict


def families(work, seeds):
    register_exporter(work)
    counts = Counter()
    for name, seed in itertools.product(FAMILIES, range(seeds)):
        for variant, route, is_right, verdict in verdicts_of(name, seed, work):
            counts["right" if is_right else "wrong", verdict] += 1
            if verdict != ("agrees" if is_right else "differs"):
                print(f"{name}, {variant}, seed {seed}, {route}: {verdict}", flush=True)
    for (kind, verdict), count in sorted(counts.items()):
        print(f"{kind} models, verdict {verdict}: {count}")


def verify(work):
    register_exporter(work)

    def passes(model, **fault):
        return onnxport.export(work / model, work / "out" / "model.onnx", framework="mutant", args=fault).ok

    faults, planted, caught = json.loads((work / "faults.json").read_text()), Counter(), Counter()
    for fault in faults:
        planted[fault["kind"]] += 1
        if passes(**fault):
            print("missed", fault, flush=True)
        else:
            caught[fault["kind"]] += 1
    for kind in planted:
        print(f"{kind}: {caught[kind]} of {planted[kind]}")
    models = dict.fromkeys(fault["model"] for fault in faults)
    print(f"Caught {caught.total()} of {len(faults)} ({caught.total() / len(faults):.1%}) in {len(models)} models.")
    print("Refused without a fault:", [model for model in models if not passes(model)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["families", "plant", "verify"])
    parser.add_argument("work", type=Path)
    parser.add_argument("--corpus", type=Path, nargs="*", default=[])
    parser.add_argument("--count", type=int, default=6, help="faults of each kind to try in each model, or seeds")
    options = parser.parse_args()
    options.work.mkdir(exist_ok=True)
    if options.step == "families":
        families(options.work.resolve(), options.count)
    elif options.step == "plant":
        plant(options.work.resolve(), options.corpus, options.count)
    else:
        verify(options.work.resolve())
