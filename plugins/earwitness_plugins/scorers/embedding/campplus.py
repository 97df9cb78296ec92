"""CAM++ (Wang and others, 2023) written again in 8-bit integers, from the layers of anybody's export of it.

A head of 2-D residual blocks leads to dense blocks, in which each layer adds a few channels to all the earlier ones.
The pooling over time and what follows it stay as they were exported.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from earwitness.arrays import F32
from earwitness.errors import ModelError
from earwitness_plugins.scorers.embedding.graphs import Layer, Seen, Writer, layers_of, observe, settings_of
from earwitness_plugins.scorers.embedding.integers import Bytes, Scale, convolve

_FLOAT = onnx.TensorProto.FLOAT
_GROUPED_BANDS = 4  # The fast kernels take input channels four at a time, and the features have only one.


def _time_first(layer: Layer) -> Layer:
    """From (band, time) to (time, band), the order in which features come and the dense blocks want them."""
    swapped = {key: [*value[1::-1], *value[:1:-1]] for key, value in layer.settings.items() if isinstance(value, list)}
    return replace(layer, weights=layer.weights.swapaxes(2, 3), settings=layer.settings | swapped)


class _Rewriter:
    """Each method uses up the layers that it writes."""

    def __init__(self, layers: Sequence[Layer], seen: dict[str, Seen]) -> None:
        self.graph, self._seen = Writer(), seen
        self._add = self.graph.add
        self._layers = deque(_time_first(layer) if layer.weights.ndim == 4 else layer for layer in layers)

    def _convolve(self, layer: Layer, given: Bytes, scale: Scale) -> Bytes:
        return convolve(self.graph, layer, given, self._seen[layer.input].mean, scale)

    def _rectified(self, given: Bytes) -> Bytes:
        """The next layer, and a ReLU."""
        layer = self._layers.popleft()
        return self._convolve(layer, given, Scale.rectifying(self._seen[layer.output].most))

    def _normalised(self, stored: Bytes) -> Bytes:
        """The next layer, a batch normalisation, and a ReLU."""
        layer = self._layers.popleft()
        return self._convolve(layer, stored, Scale.rectifying(self._seen[layer.output].most).suited_to(self._layers[0]))

    def _reshaped(self, name: str, *shape: int) -> str:
        return self._add("Reshape", name, np.array(shape))

    def _stem(self, features: str) -> Bytes:
        layer, group = self._layers.popleft(), _GROUPED_BANDS
        heard, scale = Scale.symmetric(self._seen[layer.input].reach), Scale.rectifying(self._seen[layer.output].most)
        groups = self._reshaped(features, 1, 0, -1, group)
        given = Bytes(self._add("QuantizeLinear", groups, np.float32(heard.steps[0]), heard.common_zero), heard)
        weights = np.zeros((group, len(layer.bias), 3, 3 * group), np.float32)
        for band in range(group):
            weights[band, :, :, group + band - 1 : group + band + 2] = layer.weights[:, 0]
        weights = weights.reshape(-1, 3, 3, group).transpose(0, 3, 1, 2)
        grouped = replace(layer, weights=weights, bias=np.tile(layer.bias, group))
        planes = self._convolve(grouped, given, scale.tiled(group))
        return Bytes(self._reshaped(planes.name, 1, 0, -1, len(layer.bias)), scale)

    def _residual_block(self, given: Bytes) -> Bytes:
        inner, second = self._rectified(given), self._layers.popleft()
        branch_reach = self._seen[second.output].reach
        if self._layers[0].weights.shape[2:] == (1, 1):
            shortcut = self._layers.popleft()
            reach = np.maximum(self._seen[shortcut.output].reach, branch_reach)
            given = self._convolve(shortcut, given, Scale.symmetric(reach))

        # The sum has one step for all channels, so those of its terms and its own must be in proportion.
        def in_proportion(scale: Scale) -> tuple[Scale, np.float32]:
            ratio = np.float32((scale.steps / given.scale.steps).max())
            return replace(scale, steps=ratio * given.scale.steps), ratio

        branch_scale, branch_step = in_proportion(Scale.symmetric(branch_reach))
        scale, step = in_proportion(Scale.rectifying(self._seen[self._layers[0].input].most))
        terms = *given.operands(), *self._convolve(second, inner, branch_scale).operands(float(branch_step))
        return Bytes(self._add("com.microsoft.QLinearAdd", *terms, step, scale.common_zero), scale)

    def head(self, features: str) -> Bytes:
        """(1, frames, bands) to (1, half as many frames, channels)."""
        planes = self._stem(features)
        while self._layers[1].weights.ndim == 4:
            planes = self._residual_block(planes)
        planes, layer = self._rectified(planes), self._layers.popleft()
        # The export joins the axes as (channel, band), and here they lie as (band, channel).
        order = np.arange(layer.weights.shape[1]).reshape(len(planes.scale.steps), -1).T
        joined = Bytes(self._reshaped(planes.name, 1, 0, -1), planes.scale.tiled(len(order)))
        layer, mean = replace(layer, weights=layer.weights[:, order.ravel()]), self._seen[layer.input].mean
        return convolve(self.graph, layer, joined, mean[order.ravel()], Scale.rectifying(self._seen[layer.output].most))

    def _segments(self, frames: str, segment_frames: int) -> tuple[str, str]:
        """A matrix (segments, frames) that gives each segment's mean plus the window's, and each frame's segment."""
        add, zero, one, size = self._add, np.int64(0), np.int64(1), np.int64(segment_frames)
        count = add("Gather", add("Shape", frames), one)
        segment_of = add("Div", add("Range", zero, count, one), size)
        segments = self._reshaped(add("Div", add("Range", zero, count, size), size), -1, 1)
        members = add("Cast", add("Equal", segments, segment_of), to=_FLOAT)
        shares = add("LpNormalization", members, p=1)
        return add("Add", shares, add("Reciprocal", add("Cast", count, to=_FLOAT))), segment_of

    def _dense_layer(self, stored: Bytes, pooling: str, segment_of: str) -> Bytes:
        """Its gate stays in floats. The export computes that for each frame, but it only differs between segments."""
        inner, add = self._rectified(self._normalised(stored)), self._add
        local, first, second = (self._layers.popleft() for _ in range(3))
        context = add("MatMul", pooling, add("Flatten", add("Cast", inner.name, to=_FLOAT), axis=2))
        hidden = add("Relu", add("Gemm", context, np.float32(first.weights[..., 0] * inner.scale.steps).T, first.bias))
        gate = add("Sigmoid", add("Gemm", hidden, second.weights[..., 0].T, second.bias))

        ungated = self._convolve(local, inner, Scale.symmetric(self._seen[local.output].reach))
        scale = Scale.symmetric(self._seen[self._layers[0].input].reach[len(stored.scale.steps) :])
        gains = add("Gather", add("Mul", gate, np.float32(ungated.scale.steps / scale.steps)), segment_of)
        gated = add("Mul", add("DequantizeLinear", *ungated.operands()), gains)
        added = add("QuantizeLinear", gated, np.float32(1), scale.common_zero)
        return Bytes(add("Concat", stored.name, added, axis=2), stored.scale.followed_by(scale))

    def dense_blocks(self, stored: Bytes, segment_frames: int) -> None:
        """Ends in floats, (1, channels, frames), as the export has them."""
        segments, add = self._segments(stored.name, segment_frames), self._add
        while len(self._layers) > 2:
            if self._layers[2].is_normalisation:  # The transit from one block to the next.
                rectified, layer = self._normalised(stored), self._layers.popleft()
                seen = self._seen[layer.output]
                stored = self._convolve(layer, rectified, Scale.spanning(seen.least, seen.most))
            else:
                stored = self._dense_layer(stored, *segments)
        last = self._rectified(self._normalised(stored))
        add("Transpose", add("Mul", add("Cast", last.name, to=_FLOAT), np.float32(last.scale.steps)), perm=[0, 2, 1])


def in_integers(network: bytes, windows: Sequence[F32]) -> bytes:
    """Scaled to what passes through it on these features. The caller checks that it agrees with the original."""
    model = onnx.load_from_string(network)
    try:
        pooling = {node.op_type: node for node in model.graph.node}["AveragePool"]
        layers = layers_of(model.graph)
        layers = layers[: 2 + max(at for at, layer in enumerate(layers[:-1]) if layer.is_normalisation)]
        names = sorted({name for layer in layers for name in (layer.input, layer.output)})
        rewriter = _Rewriter(layers, observe(model, names, windows))
        rewriter.dense_blocks(rewriter.head(model.graph.input[0].name), settings_of(pooling)["kernel_shape"][0])
    except (LookupError, ValueError):
        raise ModelError("the network is not laid out as CAM++ is") from None
    return rewriter.graph.spliced(model, layers[-1].output)
