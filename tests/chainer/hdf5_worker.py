"""Writes arrays as Chainer's HDF5 serializer does."""

import h5py


def main(request):
    with h5py.File(request["path"], "w") as file:
        for key, array in request["arrays"].items():
            file.create_dataset(key, data=array, compression=4)
