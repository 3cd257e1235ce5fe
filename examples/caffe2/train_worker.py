"""Train predict_net.pb and init_net.pb in Caffe2. Run through ../train.py."""

import json
import os
from typing import Any, Dict

from caffe2.python import brew, model_helper, optimizer, workspace
from caffe2.python.predictor import mobile_exporter


def make_network() -> Any:
    model = model_helper.ModelHelper(name="digits", arg_scope={"order": "NCHW", "use_cudnn": False})
    model.param_init_net.Proto().device_option.random_seed = 1
    x = brew.relu(model, brew.conv(model, "image", "conv1", 1, 8, kernel=3, pad=1), "relu1")
    x = brew.max_pool(model, x, "pool1", kernel=2, stride=2)
    x = brew.relu(model, brew.conv(model, x, "conv2", 8, 16, kernel=3, pad=1), "relu2")
    x = brew.max_pool(model, x, "pool2", kernel=2, stride=2)
    brew.softmax(model, brew.fc(model, x, "fc", 64, 10), "prob")
    return model


def train(request: Dict[str, Any]) -> None:
    """Leaves the weights in the workspace."""
    model = make_network()
    model.AddGradientOperators([model.AveragedLoss(model.LabelCrossEntropy(["prob", "label"], "losses"), "loss")])
    optimizer.build_sgd(model, base_learning_rate=request["rate"], momentum=request["momentum"], policy="fixed")
    workspace.RunNetOnce(model.param_init_net)
    for images, labels in zip(request["images"], request["labels"]):
        workspace.FeedBlob("image", images)
        workspace.FeedBlob("label", labels)
        workspace.RunNetOnce(model.net)


def save(name: str, content: bytes) -> bytes:
    with open(os.path.join(os.path.dirname(__file__), name), "wb") as file:
        file.write(content)
    return content


def main(request: Dict[str, Any]) -> Any:
    train(request)
    model = make_network()
    model.net.AddExternalOutput(model.net.GetBlobRef("prob"))
    init_net, predict_net = mobile_exporter.Export(workspace, model.net, model.params)
    save("value_info.json", json.dumps({"image": [1, [1, 1, 8, 8]]}).encode() + b"\n")
    predictor = workspace.Predictor(
        save("init_net.pb", init_net.SerializeToString()), save("predict_net.pb", predict_net.SerializeToString())
    )
    return predictor.run({"image": request["test"]})[0]
