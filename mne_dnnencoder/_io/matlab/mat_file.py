"""Load MATLAB files of any version with the shapes that they store.

pymatreader squeezes every array, so it cannot tell a trial of one sample from a channel, and
it loses a cell array inside a 1 x 1 cell array. Here a struct is a dict, a cell array or struct
array is an object array, a character row is a str, a numeric array has at least two dimensions,
and a MATLAB object, such as a string array, is None.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy import io, sparse

_OBJECT_TYPES = (io.matlab.MatlabOpaque, io.matlab.MatlabFunction, io.matlab.MatlabObject)


def load_variables(path: Path) -> dict[str, Any]:
    """Return the variables of a MATLAB file by name."""
    try:
        if h5py.is_hdf5(path):
            with h5py.File(path, "r", locking=False) as file:
                return {name: _convert_v73(file[name]) for name in file if name[0] != "#"}
        variables = io.loadmat(path, mat_dtype=True, spmatrix=False)
        return {name: _convert_v5(value) for name, value in variables.items() if name[0] != "_"}
    except MemoryError:
        raise
    except Exception as error:  # the parsers raise many types for a corrupt file
        raise ValueError(
            f"It cannot be read as a MATLAB file ({error}). Save or download it again."
        ) from error


def _map_elements(convert: Callable[[Any], Any], array: np.ndarray) -> np.ndarray:
    result = np.empty(array.shape, object)
    for index in np.ndindex(array.shape):
        result[index] = convert(array[index])
    return result


def _convert_character_rows(rows: list[str]) -> str | np.ndarray:
    return np.array(rows, object)[:, None] if len(rows) > 1 else "".join(rows)


def _convert_v5(value: Any) -> Any:
    if sparse.issparse(value):
        return value.toarray()
    if value is None or isinstance(value, _OBJECT_TYPES):
        return None
    if names := value.dtype.names:
        structs = _map_elements(lambda row: {name: _convert_v5(row[name]) for name in names}, value)
        return structs.item() if structs.size == 1 else structs
    if value.dtype.kind == "U":
        return _convert_character_rows(value.ravel().tolist())
    return _map_elements(_convert_v5, value) if value.dtype == object else value


def _convert_v73(node: h5py.Group | h5py.Dataset) -> Any:
    """Convert an HDF5 node, whose dimensions are MATLAB's in reverse order."""
    matlab_class = node.attrs.get("MATLAB_class", b"")
    if "MATLAB_object_decode" in node.attrs:
        return None
    if "MATLAB_sparse" in node.attrs:
        shape = (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1)
        if "data" not in node:
            return np.zeros(shape)
        return sparse.csc_array(
            tuple(node[key][()] for key in ("data", "ir", "jc")), shape
        ).toarray()
    if "MATLAB_empty" in node.attrs:
        return "" if matlab_class == b"char" else np.zeros((0, 0))
    if isinstance(node, h5py.Group):
        return _convert_v73_struct(node)
    array = np.atleast_2d(node[()].T)
    if h5py.check_ref_dtype(node.dtype):
        return _map_elements(lambda reference: _convert_v73(node.file[reference]), array)
    if matlab_class == b"char":
        rows = [row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in array]
        return _convert_character_rows(rows)
    return array


def _convert_v73_struct(group: h5py.Group) -> Any:
    """Convert a struct. Each field of a struct array is an array of references without a class."""
    fields = {name: _convert_v73(node) for name, node in group.items()}
    if not fields or any("MATLAB_class" in node.attrs for node in group.values()):
        return fields
    structs = np.empty(next(iter(fields.values())).shape, object)
    for index in np.ndindex(structs.shape):
        structs[index] = {name: values[index] for name, values in fields.items()}
    return structs.item() if structs.size == 1 else structs
