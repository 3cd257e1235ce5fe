"""Builds each case in the real Keras, saves its files, and runs it. Nothing of onnxport's but the import is used."""

import os
import sys
import tempfile
import traceback

import numpy as np

from .networks import grow


def flat(item):
    return [leaf for part in item for leaf in flat(part)] if isinstance(item, (list, tuple)) else [item]


def is_old(keras):
    """Whether it builds a graph and runs that later, as Keras did up to 2.3."""
    return keras.__name__ == "keras" and keras.__version__ < "3"


def scope_for(keras):
    """The layers by their own names, and a few helpers."""
    major = int(keras.__version__[0])
    scope = dict(vars(keras.layers), keras=keras, np=np, Sequential=keras.models.Sequential, Model=keras.models.Model)

    def model_of(function, *shapes):
        inputs = [keras.layers.Input(shape=shape) for shape in shapes]
        return keras.models.Model(inputs if len(inputs) > 1 else inputs[0], function(*inputs))

    def chain(x, *layers):
        for layer in layers:
            x = layer(x)
        return x

    def frozen(layer):
        layer.trainable = False
        return layer

    scope.update(model_of=model_of, chain=chain, frozen=frozen, grow=lambda seed, x: grow(scope, seed, x))
    if major == 3:
        scope["ops"] = keras.ops
    if keras.__name__ == "tf_keras":
        import tensorflow as tf
        from tf_keras.src.layers import CuDNNGRU, CuDNNLSTM, SyncBatchNormalization

        scope.update(tf=tf, raw=raw_operator, CuDNNGRU=CuDNNGRU, CuDNNLSTM=CuDNNLSTM)
        scope["SyncBatchNormalization"] = SyncBatchNormalization
    return scope


def raw_operator(function, *tensors):
    """The last operation of `function` as a TensorFlowOpLayer, which TensorFlow 1.14 to 2.3 made by itself."""
    import tensorflow as tf
    from tf_keras.src.engine.base_layer import TensorFlowOpLayer

    with tf.Graph().as_default():
        given = [tf.compat.v1.placeholder(x.dtype, x.shape) for x in tensors]
        operation = flat(function(*given))[0].op
        constants = {n: tf.get_static_value(x) for n, x in enumerate(operation.inputs) if x.op.type != "Placeholder"}
    raw_operator.count = getattr(raw_operator, "count", 0) + 1
    return TensorFlowOpLayer(operation.node_def.SerializeToString(), "raw%d" % raw_operator.count, constants)(
        list(tensors)
    )


def all_layers(layer):
    inner = getattr(layer, "flattened_layers", None) or getattr(layer, "layers", None) or []
    return [layer] + [found for part in inner for found in all_layers(part)]


def draw_weights(keras, model):
    rng = np.random.RandomState(0)
    holders = getattr(model, "flattened_layers", None) or [model]
    weights = [w for layer in holders for w in layer.trainable_weights + layer.non_trainable_weights]
    for weight in weights:
        is_modern = not is_old(keras)
        old = weight.numpy() if is_modern else keras.backend.get_value(weight)
        if old.dtype.kind != "f":
            continue
        noise, name = rng.uniform(-1, 1, old.shape), str(weight.name)
        if any(word in name for word in ("variance", "running_std", "gamma")):
            new = 1 + noise / 2
        else:
            new = noise * (min(1, np.sqrt(4 * old.shape[-1] / old.size)) if old.ndim > 1 else 0.5)
        new = np.asarray(np.round(new * 64) / 64, old.dtype)
        weight.assign(new) if is_modern else keras.backend.set_value(weight, new)
    for layer in all_layers(model):
        if hasattr(layer, "finalize_state"):
            layer.finalize_state()


def saved(keras, model, container):
    with tempfile.TemporaryDirectory() as folder:
        if container == ".json":
            names = ["model.json", "model.weights.h5" if keras.__version__ >= "3" else "weights.h5"]
            with open(os.path.join(folder, names[0]), "w") as file:
                file.write(model.to_json())
            model.save_weights(os.path.join(folder, names[1]))
        else:
            names = ["model" + container]
            model.save(os.path.join(folder, names[0]))
        return {name: np.fromfile(os.path.join(folder, name), np.uint8) for name in names}


def names_of(model):
    """Keras gives every output of one layer that layer's name. TensorFlow's numbers them, and so do we."""
    inner = model if hasattr(model, "output_names") else getattr(model, "_functional", None) or model.model
    if hasattr(inner, "input_names"):
        inputs = list(inner.input_names)
    else:
        inputs = [x._keras_history[0].name for x in model.inputs]
    outputs = []
    for name in inner.output_names:
        outputs.append(next(n for n in [name] + ["%s_%d" % (name, i) for i in range(1, 99)] if n not in outputs))
    return inputs, outputs


def states_of(keras, model):
    """By the names that docs/keras.md gives them."""
    found = {}
    for layer in model.layers:
        sides = [(layer.name + "_" + side, getattr(layer, side + "_layer", None)) for side in ("forward", "backward")]
        if sides[0][1] is not None and is_old(keras) and keras.__version__ > "2":
            continue  # these keep their states at zero, as the second run shows
        for name, part in [(layer.name, layer)] if sides[0][1] is None else sides:
            for role, state in zip(
                ("hidden", "cell"), part.states if getattr(part, "stateful", False) and hasattr(part, "states") else ()
            ):
                is_modern = not is_old(keras)
                found[name + "_" + role] = np.array(state.numpy() if is_modern else keras.backend.get_value(state))
    return found


def record(keras, scope, case):
    if hasattr(keras.backend, "clear_session") and os.environ["KERAS_BACKEND"] != "theano":
        keras.backend.clear_session()
    else:
        getattr(keras.backend, "reset_uids", lambda: keras.backend.common._UID_PREFIXES.clear())()
    inputs = {
        name: keras.layers.Input(batch_shape=tuple(shape), dtype=dtype, name=name)
        for name, shape, dtype in case["inputs"]
    }
    model = eval(case["expression"], dict(scope, **inputs))
    if not isinstance(model, (keras.models.Model, keras.models.Sequential)):
        model = keras.models.Model(list(inputs.values()), flat(model))
    draw_weights(keras, model)
    files = saved(keras, model, case["container"])
    if "CuDNN" in case["expression"]:  # it needs a GPU, so Keras converts its weights for the plain layer
        plain = dict(scope, CuDNNLSTM=scope["LSTM"], CuDNNGRU=scope["GRU"], **inputs)
        model = keras.models.Model(list(inputs.values()), flat(eval(case["expression"], plain)))
        with tempfile.NamedTemporaryFile(suffix=".h5") as file:
            files["model.h5"].tofile(file.name)
            model.load_weights(file.name)
    runs = []
    for feed in case["feeds"]:
        arrays, before = list(feed.values()), states_of(keras, model)
        predict = model.predict_on_batch if is_old(keras) else lambda x: model(x, training=False)
        results = [np.asarray(y) for y in flat(predict(arrays if len(arrays) > 1 else arrays[0]))]
        ins, outs = names_of(model)
        after = {name + "_out": state for name, state in states_of(keras, model).items()}
        runs.append({"inputs": dict(zip(ins, arrays), **before), "outputs": dict(zip(outs, results), **after)})
    return {"files": files, "runs": runs}


def main(request):
    sys.path.insert(0, request["product"])
    from releases import import_keras

    keras = import_keras(request["release"], request["backend"], has_channels_first=True)
    scope, replies = scope_for(keras), []
    for case in request["cases"]:
        try:
            replies.append(record(keras, scope, case))
        except Exception:
            replies.append(" ".join(traceback.format_exc().split())[-500:])
    return replies
