"""The Python names that the last release documented still exist, and take the arguments that it showed."""

import inspect
import pkgutil
import typing
from importlib import import_module

import pytest

from onnxport import plugin

SOURCE = """framework weights predict init inputs dims outputs args call batch_statistics opset portable trust_pickle
    python converters trust_remote_code revision progress"""
PHOTO = "preprocess size resize interpolation channels scale mean std"
TRUTH = "truth max_accuracy_drop"
LIMITS = "min_similarity min_agreement max_perplexity"
RUNNING = f"image data dims labels {PHOTO} device time_limit progress"

NAMES = {
    "onnxport": """export optimize inspect check run bench compare smoke Report Problem OnnxportError ExportReport
        OptimizeReport InspectReport CheckReport RunReport BenchReport CompareReport SmokeReport capture scan
        CaptureReport ScanReport""",
    "onnxport.plugin": """Exporter GraphExporter SourceGraph SourceInput Role Job Conversion Reference ReferenceFailed
        WorkerReference Probe Problem InvalidError UsageError UnsupportedError MismatchError UnavailableError Inspection
        TensorSpec Preprocessing Recipe Runtime FileKind unused_option""",
    "onnxport.graph": """Builder Op Registry Value Window SourceNode Unsupported InvalidNode wire textproto head
        map_file require_size require_nodes require_nesting shell_words WrongSize BadAttribute hdf5
        require_shallow_json require_unpacked require_untrained""",
    "onnxport.testing": "Fixture assert_reproduces supported_opsets save_fixtures load_fixtures",
}

MEMBERS = {
    "Problem": "code message file op count where",
    "plugin.Exporter": "convert recognises identify uses",
    "plugin.GraphExporter": "read",
    "plugin.SourceGraph": "reference walk obstacles questions input_specs",
    "plugin.Job": "source weights opset setting progress warn ask",
    "plugin.Reference": "run layers",
    "plugin.Preprocessing": "size resize interpolation channels scale mean std",
    "graph.Op": "take optional integer number flag text integers numbers texts raw has choice ignore warn context",
    "graph.Value": "dtype shape rank size array made_by",
    "graph.Builder": """op multi const ints full input inputs unknown folded shape_tensor add sub mul div pow maximum
        minimum compare where clip cast reduce arg top_k softmax softmax_from gemm dense reshape flatten squeeze
        unsqueeze transpose move_axis expand tile align combine_sizes as_size positions concat split slice crop gather
        pad shuffle_channels conv conv_transpose max_pool average_pool resize roi_align batch_norm layer_norm group_norm
        standardise lrn scan subgraph control require_opset deform_conv""",
    "testing.Fixture": "name files options runs least_opset tolerance operators digest unpack export",
}

CALLS = {
    "export": (
        "source output",
        f"""{SOURCE} task verify data images expect tolerance keep_failed external_data state layout {TRUTH} labels
        {PHOTO} record fuse report""",
    ),
    "capture": ("source output", "inputs call batch_statistics python module calls evaluation_mode untrained report"),
    "scan": ("folder output", ""),
    "inspect": ("source", f"{SOURCE} snippet layers report"),
    "optimize": (
        "model output",
        f"""precision {LIMITS} data images inputs outputs dims opset embed_preprocessing {PHOTO} tolerance
        external_data fuse prefer text_file {TRUTH} labels report progress""",
    ),
    "check": ("models", "run strict dims runtimes time_limit progress"),
    "run": (
        "model",
        f"runtime {RUNNING} top min_score draw text audio max_tokens save truth chat_template trust_remote_code",
    ),
    "compare": ("model other", f"runtimes {RUNNING} tolerance {LIMITS} text_file {TRUTH} report"),
    "bench": (
        "model",
        f"""runtimes {RUNNING} batch threads warmup repeats profile trace source framework weights args trust_pickle
        tolerance report""",
    ),
    "smoke": ("manifest", "select shard jobs timeout memory out_dir junit markdown record report"),
    "plugin.SourceGraph": ("", "job format files registry nodes inputs outputs tries_sizes"),
    "plugin.SourceInput": ("name shape", ""),
    "plugin.Conversion": ("", "model weights files reference fallback warnings states"),
    "plugin.Job.setting": ("self key default", ""),
    "plugin.Job.ask": ("self code question readings", ""),
    "plugin.unused_option": ("option reason", ""),
    "plugin.Job.warn": ("self code message", ""),
    "plugin.UnsupportedError.of": ("problems", ""),
    "plugin.Recipe": ("", "title probe pip"),
    "plugin.Runtime": ("", "environment worker devices"),
    "graph.SourceNode": ("type name inputs outputs", ""),
    "graph.Window": ("kernel strides begin end dilations", ""),
    "graph.Registry.register": ("self types", ""),
    "graph.Op.take": ("self least most", ""),
    "graph.Op.optional": ("self index", ""),
    "graph.Op.choice": ("self key choices", "required"),
    "graph.Op.warn": ("self code message", ""),
    "graph.Op.context": ("self kind", ""),
    "graph.Value.size": ("self axis", ""),
    "graph.Builder.op": ("self op_type inputs", "shape"),
    "graph.Builder.multi": ("self op_type count", ""),
    "testing.Fixture": ("name files options runs", "least_opset tolerance operators digest"),
    "testing.Fixture.unpack": ("self folder", ""),
    "testing.Fixture.export": ("self folder", ""),
    "testing.assert_reproduces": ("fixture", "opsets"),
    "testing.save_fixtures": ("path fixtures", ""),
    "testing.load_fixtures": ("path", ""),
}
"""For each function or class: its first arguments in their order, and then those that are given by name."""


def public(name):
    return pkgutil.resolve_name(f"onnxport.{name}")


def keywords_of(function):
    """The names that a function takes, with those that its `**options: Unpack[SomeTypedDict]` stands for."""
    names = set()
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD and name in function.__annotations__:
            hint = typing.get_type_hints(function)[name] if "Unpack" in str(parameter.annotation) else None
            names.update(*(options.__annotations__ for options in typing.get_args(hint)))
        elif parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            names.add(name)
    return names


@pytest.mark.parametrize("name", NAMES)
def test_a_module_keeps_its_names(name):
    module = import_module(name)
    assert [word for word in NAMES[name].split() if word not in module.__all__ or not hasattr(module, word)] == []


@pytest.mark.parametrize("name", MEMBERS)
def test_a_class_keeps_its_members(name):
    cls = public(name)
    present = set(dir(cls)).union(*(inspect.get_annotations(base) for base in cls.__mro__))
    assert [member for member in MEMBERS[name].split() if member not in present] == []


@pytest.mark.parametrize("name", CALLS)
def test_a_call_keeps_its_arguments_and_needs_no_others(name):
    function, (first, by_name) = public(name), map(str.split, CALLS[name])
    parameters = inspect.signature(function).parameters.values()
    assert [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY][: len(first)] == first
    assert set(by_name) - keywords_of(function) == set()
    required = [each for each in parameters if each.default is each.empty and "VAR_" not in each.kind.name]
    assert [each.name for each in required if each.name not in first + by_name] == []


def test_the_errors_keep_their_statuses():
    errors = plugin.InvalidError, plugin.UsageError, plugin.UnsupportedError, plugin.MismatchError
    statuses = [error("code", "message").status for error in (*errors, plugin.UnavailableError)]
    assert statuses == ["invalid", "usage", "unsupported", "mismatch", "unavailable"]
