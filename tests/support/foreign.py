"""Arrays of a library that simsearch has never heard of."""

import ctypes

import numpy as np

_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
# Places in dlpack.h's structures.
_TENSOR_IN_VERSIONED, _DEVICE_TYPE, _TYPE_CODE = 32, 8, 20
_BOOL = 6


class OnlyDLPack:
    """Of a NumPy array or a tensor. It can claim another device type, type code or major version than the true ones."""

    def __init__(self, array, versioned=True, device_type=None, code=None, major=None):
        if isinstance(array, np.ndarray) and array.dtype == bool:  # which NumPy 1.24 does not export
            array, code = array.view(np.uint8), _BOOL
        self._array, self._versioned, self._code, self._major = array, versioned, code, major
        self._device_type = device_type or int(array.__dlpack_device__()[0])

    def __dlpack_device__(self):
        return self._device_type, 0

    def __dlpack__(self, **options):
        if options and not self._versioned:
            raise TypeError("__dlpack__() got an unexpected keyword argument")
        capsule = self._array.__dlpack__(**options)
        start = _pointer_of(capsule, b"dltensor_versioned" if options else b"dltensor")
        tensor = start + (_TENSOR_IN_VERSIONED if options else 0)
        ctypes.c_int32.from_address(tensor + _DEVICE_TYPE).value = self._device_type
        if self._code is not None:
            ctypes.c_uint8.from_address(tensor + _TYPE_CODE).value = self._code
        if self._major is not None:
            ctypes.c_uint32.from_address(start).value = self._major
        return capsule


class OnlyCudaInterface:
    def __init__(self, owner, interface):
        self._owner, self.__cuda_array_interface__ = owner, interface
