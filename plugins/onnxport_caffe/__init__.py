from onnxport.plugin import Exporter


class CaffeExporter(Exporter):
    def convert(self, job):
        raise NotImplementedError
