"""Convolution in 8-bit integers, with the channels last, as onnxruntime's fastest kernels want it."""

from dataclasses import dataclass

import numpy as np

from earwitness.arrays import Array
from earwitness_plugins.scorers.embedding.graphs import Layer, Writer

MOST_WEIGHT = 64
"""Without VNNI, x86 adds pairs of products in 16 bits. 2 * 255 * 64 fits, so no CPU saturates."""

MIDDLE = 128
_LEAST_SHARE = 0.1  # Of the median channel's span. One that was all but silent on the examples may yet speak.


def _steps(spans: Array, count: int) -> Array:
    return np.asarray(np.maximum(spans, max(_LEAST_SHARE * np.median(spans), 1e-6)) / count)


@dataclass(frozen=True)
class Scale:
    """In each channel, a byte stands for `(byte - zero) * step`."""

    steps: Array
    zeros: Array

    @classmethod
    def rectifying(cls, most: Array) -> "Scale":
        """Saturation at the byte 0 does the work of a ReLU."""
        return cls(_steps(most, 255), np.zeros(len(most)))

    @classmethod
    def symmetric(cls, reach: Array) -> "Scale":
        return cls(_steps(reach, 255 - MIDDLE), np.full(len(reach), MIDDLE))

    @classmethod
    def spanning(cls, least: Array, most: Array) -> "Scale":
        """Not for the input of a padded convolution, which needs the same zero in all channels."""
        steps = _steps(most - least, 255)
        return cls(steps, MIDDLE - (least + most) / 2 / steps)

    def suited_to(self, reader: Layer) -> "Scale":
        """Coarser in the channels that `reader` weighs lightly, whose weights would otherwise round to almost nothing.

        It trades one error for the other, as SmoothQuant does (Xiao and others, 2023).
        """
        sizes = abs(reader.weights[..., 0]) * self.steps
        loads = np.linalg.norm(sizes / sizes.max(axis=1, keepdims=True).clip(1e-20), axis=0)
        return Scale(self.steps * (loads / np.quantile(loads, 0.98)).clip(0.03, 1) ** -0.7, self.zeros)

    def tiled(self, count: int) -> "Scale":
        return Scale(np.tile(self.steps, count), np.tile(self.zeros, count))

    def followed_by(self, other: "Scale") -> "Scale":
        return Scale(np.append(self.steps, other.steps), np.append(self.zeros, other.zeros))

    @property
    def common_zero(self) -> np.uint8:
        return np.uint8(self.zeros[0].clip(0, 255))


@dataclass(frozen=True)
class Bytes:
    """A tensor in the graph that is being written."""

    name: str
    scale: Scale

    def operands(self, step: float = 1) -> tuple[str, np.float32, np.uint8]:
        return self.name, np.float32(step), self.scale.common_zero


def convolve(graph: Writer, layer: Layer, given: Bytes, given_mean: Array, scale: Scale) -> Bytes:
    """The operator has one step and one zero for all channels, so their own are folded into the weights and bias."""
    across = (-1, 1, 1) if layer.is_normalisation else (1, -1, 1)

    def response(weights: Array, steady_bytes: Array) -> Array:
        return np.asarray((weights * steady_bytes.reshape(across)).sum(axis=(1, 2)))

    weights = layer.weights.reshape(*layer.weights.shape[:2], -1) * given.scale.steps.reshape(across)
    # The floor keeps the bias of a channel with next to no weights within 32 bits.
    units = np.maximum(abs(weights).max(axis=(1, 2)) / MOST_WEIGHT, (abs(layer.bias) + scale.steps) / 2**20)
    integers = np.rint(weights / units[:, None, None])
    rounded = integers * units[:, None, None]
    bias = (
        layer.bias
        + response(weights - rounded, given_mean / given.scale.steps)  # What rounding takes from the mean output.
        + response(rounded, given.scale.common_zero - given.scale.zeros)
        + scale.steps * (scale.zeros - scale.common_zero)
    )
    name = graph.add(
        "com.microsoft.QLinearConv",
        *given.operands(),
        integers.reshape(layer.weights.shape).astype(np.int8),
        np.float32(units / scale.steps),
        np.int8(0),
        np.float32(1),
        scale.common_zero,
        np.rint(bias / units).astype(np.int32),
        channels_last=1,
        **layer.settings,
    )
    return Bytes(name, scale)
