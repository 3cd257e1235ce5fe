"""MXNet's random operators, restated so that they take their noise from the same input as the ONNX model."""

from typing import Any, Dict, List

from .old_operators import Add, Port, Settings, numbers

ATTEMPTS = 6
SETTINGS = {
    "normal": (("loc", 0), ("scale", 1)),
    "uniform": (("low", 0), ("high", 1)),
    "exponential": (("lam", 1),),
    "gamma": (("alpha", 1), ("beta", 1)),
    "multinomial": (),
}


def with_noise(add: Add, node: Dict[str, Any], noise: Port) -> List[Port]:
    """The node's outputs. The real operator still runs, on harmless values, so that MXNet decides their shape.

    A `_random` operator has an input if it takes its shape from another tensor.
    """
    op, settings, inputs = node["op"], node["attrs"], node["inputs"]
    kind, imitates = op.split("_")[2], op.startswith("_random_") and inputs
    drawn = inputs[0] if imitates else add(op, *(add("ones_like", x) for x in inputs), **settings)
    zeros = add("Cast", add("zeros_like", drawn), dtype="float32")
    if kind == "multinomial":
        results = _multinomial(add, inputs[0], add("reshape_like", noise, zeros), settings)
    else:
        results = [_scaled(add, kind, _parameters(add, node, zeros), noise, zeros)]
    dtype = settings.get("dtype", "None")
    dtype = dtype if dtype != "None" else "int32" if kind == "multinomial" else "float32"
    return [add("Cast", add("elemwise_add", results[0], zeros), dtype=dtype), *results[1:]]


def _parameters(add: Add, node: Dict[str, Any], zeros: Port) -> List[Port]:
    """Each with the shape of the result."""
    op, settings = node["op"], node["attrs"]
    tensors = [add("Cast", x, dtype="float32") for x in node["inputs"]]
    if op.startswith("_sample_"):
        shape = [-2] + [1] * len(numbers(settings.get("shape", "").replace("None", "")))
        return [add("broadcast_add", add("Reshape", x, shape=shape), zeros) for x in tensors]
    found = []
    for key, default in SETTINGS[op.split("_")[2]]:
        if op.startswith("_npi_") and settings.get(key, "None") == "None":
            found.append(add("broadcast_add", tensors.pop(0), zeros))
        else:
            found.append(add("_plus_scalar", zeros, scalar=settings.get(key, default)))
    return found


def _scaled(add: Add, kind: str, parameters: List[Port], noise: Port, like: Port) -> Port:
    if kind == "gamma":
        parts = [add("slice_axis", noise, axis=-1, begin=at, end=at + 1) for at in range(2 * ATTEMPTS + 1)]
        return add("_mul", _gamma(add, parameters[0], [add("reshape_like", x, like) for x in parts]), parameters[1])
    noise = add("reshape_like", noise, like)
    if kind == "exponential":
        return add("_div", noise, parameters[0])
    scale = parameters[1] if kind == "normal" else add("_sub", parameters[1], parameters[0])
    return add("_add", add("_mul", noise, scale), parameters[0])


def _gamma(add: Add, alpha: Port, noise: List[Port]) -> Port:
    def uniform(z: Port) -> Port:
        return add(
            "_div_scalar", add("_plus_scalar", add("erf", add("_div_scalar", z, scalar=2**0.5)), scalar=1), scalar=2
        )

    is_small = add("_lesser_scalar", alpha, scalar=1)
    d = add("_add", add("_minus_scalar", alpha, scalar=1 / 3), is_small)
    k, chosen = add("sqrt", add("_mul_scalar", d, scalar=9)), add("ones_like", alpha)
    for x, test in reversed(list(zip(noise[:ATTEMPTS], noise[ATTEMPTS:]))):
        v = add("_power_scalar", add("relu", add("_plus_scalar", add("_div", x, k), scalar=1)), scalar=3)
        drift = add("_mul", d, add("_add", add("_rminus_scalar", v, scalar=1), add("log", v)))
        bound = add("_add", add("_div_scalar", add("square", x), scalar=2), drift)
        chosen = add("where", add("_lesser", add("log", uniform(test)), bound), v, chosen)
    factor = add(
        "where", is_small, add("_power", uniform(noise[-1]), add("reciprocal", alpha)), add("ones_like", alpha)
    )
    return add("_mul", add("_mul", d, chosen), factor)


def _multinomial(add: Add, chances: Port, noise: Port, settings: Settings) -> List[Port]:
    rows = add("Reshape", add("expand_dims", chances, axis=0), shape=(-1, 0), reverse=True)
    rows = add("expand_dims", rows, axis=1)
    per_row = 1
    for size in numbers(settings.get("shape", "").replace("None", "")):
        per_row *= int(size)
    draws = add("Reshape", noise, shape=(-1, per_row, 1))
    bounds = add("slice_axis", add("cumsum", rows, axis=2), axis=2, begin=0, end=-1)
    index = add("sum", add("broadcast_lesser", bounds, draws), axis=2)
    chance = add("pick", add("broadcast_axis", rows, axis=1, size=per_row), index, axis=2)
    return [add("reshape_like", x, noise) for x in (index, add("log", chance))]
