from onnxport.plugin import Exporter


class CntkExporter(Exporter):
    def convert(self, job):
        raise NotImplementedError
