"""What a case's expression can use, beside its inputs and `mx`."""

import ctypes
import json

import mxnet as mx

SPELLINGS = {}
"""The operator name to write into the file, by node name. MXNet itself always writes its newest."""


def op(kind, *inputs, saved_as=None, name=None, **settings):
    """Any operator, under any of its names. MXNet adds a variable for each weight that is left out."""
    handle = ctypes.c_void_p()
    mx.base.check_call(mx.base._LIB.NNGetOpHandle(kind.encode(), ctypes.byref(handle)))
    name = name or "n{}".format(len(SPELLINGS))
    SPELLINGS[name] = saved_as or kind
    keys, values = list(settings), [str(value) for value in settings.values()]
    return mx.symbol._internal._symbol_creator(handle.value, list(inputs), None, keys, values, name, False, False)


def each(kinds, *inputs, **settings):
    return [op(kind, *inputs, **settings) for kind in kinds.split()]


def weight(name, *shape):
    return mx.sym.var(name, shape=shape, dtype="float32")


def unrolled(cell, x, steps, **settings):
    return cell.unroll(steps, x, merge_outputs=True, **settings)[0]


def looped(step, data, states):
    return mx.sym.contrib.foreach(step, data, states)


def plain(symbol):
    return symbol.as_nd_ndarray() if isinstance(symbol, mx.sym.np._Symbol) else symbol


def shares_below(draws):
    """For each of some values, the share of the last axis that lies below it."""
    return mx.sym.stack(*[(plain(draws) < value).mean(axis=-1) for value in (-1, -0.4, 0.1, 0.5, 1, 1.6, 3)], axis=-1)


def flattened(result):
    return [symbol for part in result for symbol in flattened(part)] if isinstance(result, (list, tuple)) else [result]


def saved(symbol):
    document = json.loads(symbol.tojson())
    for node in document["nodes"]:
        if node["op"] != "null":
            node["op"] = SPELLINGS.get(node["name"], node["op"])
    return json.dumps(document).encode()
