"""How the tests reach each framework without tensorkeep: `make` from NumPy, and `bits` back."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np

COMMON = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32"]
COMMON += ["float64", "complex64"]
UNSIGNED = ["uint16", "uint32", "uint64"]
FLOAT8 = ["float8_e4m3fn", "float8_e5m2"]
FLOAT8_NO_NEGATIVE_ZERO = ["float8_e4m3fnuz", "float8_e5m2fnuz"]


def dtype_named(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def flax():
    import jax

    jax.config.update("jax_enable_x64", True)
    return SimpleNamespace(
        names=["flax", "jax"],
        dtypes=[
            *COMMON,
            *UNSIGNED,
            *FLOAT8,
            *FLOAT8_NO_NEGATIVE_ZERO,
            "float8_e8m0fnu",
            "float4_e2m1fn",
        ],
        kind=jax.Array,
        make=jax.numpy.array,
        to_numpy=np.asarray,
        transposed=lambda array: array.T,
        address=lambda array: array.unsafe_buffer_pointer(),
    )


def tensorflow():
    import tensorflow as tf

    return SimpleNamespace(
        names=["tf", "tensorflow"],
        dtypes=[*COMMON, *UNSIGNED, *FLOAT8, *FLOAT8_NO_NEGATIVE_ZERO, "float4_e2m1fn"],
        kind=tf.Tensor,
        make=tf.convert_to_tensor,
        to_numpy=lambda tensor: np.asarray(tensor.numpy()),
        transposed=lambda tensor: tf.Variable(tf.transpose(tensor)),
        address=lambda tensor: np.asarray(tensor).ctypes.data,
    )


def mlx():
    import mlx.core as mx

    def to_numpy(array):
        if array.dtype == mx.bfloat16:
            return np.array(array.view(mx.uint16)).view(ml_dtypes.bfloat16)
        return np.array(array)

    def make(array):
        if array.dtype == ml_dtypes.bfloat16:
            return mx.array(array.view(np.uint16)).view(mx.bfloat16)
        return mx.array(array, dtype=mx.float64 if array.dtype == np.float64 else None)

    return SimpleNamespace(
        names=["mlx"],
        dtypes=[*COMMON, *UNSIGNED],
        kind=mx.array,
        make=make,
        to_numpy=to_numpy,
        transposed=lambda array: array.T,
        address=None,
    )


def paddle():
    import paddle

    # NumPy and Paddle disagree on these, so their bits travel as integers of the same size.
    carriers = {"bfloat16": "int16", **dict.fromkeys(FLOAT8, "uint8")}

    def make(array):
        name = array.dtype.name
        if name not in carriers:
            return paddle.to_tensor(array)
        return paddle.to_tensor(array.view(carriers[name])).view(getattr(paddle, name))

    def to_numpy(tensor):
        name = str(tensor.dtype).removeprefix("paddle.")
        if name not in carriers:
            return tensor.numpy()
        return tensor.view(getattr(paddle, carriers[name])).numpy().view(dtype_named(name))

    return SimpleNamespace(
        names=["paddle"],
        dtypes=[*COMMON, *FLOAT8],
        kind=paddle.Tensor,
        make=make,
        to_numpy=to_numpy,
        transposed=lambda tensor: tensor.T,
        address=lambda tensor: tensor.data_ptr(),
    )
