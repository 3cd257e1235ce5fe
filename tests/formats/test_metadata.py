import onnx

from onnxport._formats.metadata import Metadata, Preprocessing, read_metadata, write_metadata

FORMAT_1 = {
    "onnxport.format": "1",
    "onnxport.framework": "caffe",
    "onnxport.sources": '["deploy.prototxt"]',
    "onnxport.weights": "trained",
    "onnxport.method": "reader",
    "onnxport.labels": '["cat", "dog"]',
    "onnxport.preprocessing": '{"size": [227, 227], "resize": [256], "interpolation": "bicubic", "channels": "BGR", '
    '"scale": 1.0, "mean": [104, 117, 123], "std": [1.0]}',
    "onnxport.sizes": '{"batch": 2}',
}
MEANING = Metadata(
    framework="caffe",
    sources=["deploy.prototxt"],
    weights="trained",
    method="reader",
    labels=["cat", "dog"],
    preprocessing=Preprocessing(
        size=[227, 227], resize=[256], interpolation="bicubic", channels="BGR", mean=[104, 117, 123], std=[1.0]
    ),
    sizes={"batch": 2},
)


def model_with(entries):
    return onnx.ModelProto(metadata_props=[{"key": key, "value": value} for key, value in entries.items()])


def test_format_1_stays_readable():
    assert read_metadata(model_with(FORMAT_1)) == MEANING


def test_writing_keeps_other_entries():
    model = model_with({"author": "someone", "onnxport.labels": '["old"]'})
    write_metadata(model, MEANING)
    assert {entry.key: entry.value for entry in model.metadata_props} == {"author": "someone", **FORMAT_1}


def test_malformed_entries_read_as_absent():
    assert read_metadata(model_with({"onnxport.labels": "{", "onnxport.sizes": '{"batch": "2"}'})) == Metadata()
