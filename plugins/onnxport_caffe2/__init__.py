from onnxport.plugin import Exporter


class Caffe2Exporter(Exporter):
    def convert(self, job):
        raise NotImplementedError
