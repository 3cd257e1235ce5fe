from onnxport.plugin import Exporter


class PyTorchExporter(Exporter):
    def convert(self, job):
        raise NotImplementedError
