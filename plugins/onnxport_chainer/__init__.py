from onnxport.plugin import Exporter


class ChainerExporter(Exporter):
    def convert(self, job):
        raise NotImplementedError
