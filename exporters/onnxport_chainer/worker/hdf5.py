"""Reading an HDF5 weights file, in Chainer's interpreter."""

from typing import Any, Dict

import h5py


def main(request: Dict[str, Any]) -> Dict[str, Any]:
    """The `bytes` that the numeric datasets take and, unless that is too many, their `arrays` by path.

    One that was saved unset is None.
    """
    datasets: Dict[str, Any] = {}

    def visit(key: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                raise ValueError("{} keeps its data in another file".format(key))
            datasets[key] = None if item.shape is None or item.dtype.kind not in "biuf" else item

    with h5py.File(request["path"], "r") as file:
        file.visititems(visit)
        size = sum(int(item.size) * item.dtype.itemsize for item in datasets.values() if item is not None)
        wanted = datasets.items() if size <= request["most_bytes"] else ()
        return {"bytes": size, "arrays": {key: None if item is None else item[...] for key, item in wanted}}
