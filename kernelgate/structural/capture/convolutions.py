"""Convolutions of any rank, as matrix products of the windows of their input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernelgate.structural.capture import nodes
from kernelgate.structural.capture.nodes import Node, Shape, matmul


def _permuted(value: Node, *order: int) -> Node:
    strides = nodes.row_major(value.shape)
    return value.view([value.shape[dim] for dim in order], [strides[dim] for dim in order])


@dataclass
class _Windows:
    """Of a convolution that is not transposed. A transposed one is the gradient of its input."""

    image: Shape
    kernel: Shape
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int

    def __post_init__(self) -> None:
        rank = len(self.image) - 2
        stride, padding, dilation = (np.broadcast_to(x, rank) for x in (self.stride, self.padding, self.dilation))
        numbers = np.arange(1, math.prod(self.image) + 1).reshape(self.image)  # 0 stands for the padding
        padded = np.pad(numbers, [(0, 0), (0, 0), *zip(padding, padding, strict=True)])
        spans = (np.array(self.kernel[2:]) - 1) * dilation + 1
        windows = np.lib.stride_tricks.sliding_window_view(padded, tuple(spans), tuple(range(2, rank + 2)))
        windows = windows[:, :, *(slice(None, None, step) for step in (*stride, *dilation))]
        self._places = windows.shape[2 : 2 + rank]
        self._batch, self._count = self.image[0], math.prod(self._places)
        grouped = windows.reshape(self._batch, self.groups, self.kernel[1], self._count, math.prod(self.kernel[2:]))
        self._positions = grouped.transpose(1, 0, 3, 2, 4).reshape(self.groups, self._batch * self._count, -1)

    def convolved(self, image: Node, weight: Node) -> Node:
        product = matmul(self._patches(image), _permuted(self._filters(weight), 0, 2, 1))
        parts = product.reshape((self.groups, self._batch, self._count, product.shape[-1]))
        return _permuted(parts, 1, 0, 3, 2).reshape((self._batch, self.kernel[0], *self._places))

    def image_gradient(self, result: Node, weight: Node) -> Node:
        size, terms = math.prod(self.image), matmul(self._rows(result), self._filters(weight))
        total = Node("put_add", (nodes.full((size + 1,), 0), terms), (size + 1,), array=self._positions)
        return total.view(self.image, nodes.row_major(self.image), 1)

    def weight_gradient(self, result: Node, image: Node) -> Node:
        return matmul(_permuted(self._rows(result), 0, 2, 1), self._patches(image)).reshape(self.kernel)

    def _patches(self, image: Node) -> Node:
        return nodes.take([nodes.node(0), image], self._positions)

    def _filters(self, weight: Node) -> Node:
        return weight.reshape((self.groups, self.kernel[0] // self.groups, math.prod(self.kernel[1:])))

    def _rows(self, result: Node) -> Node:
        parts = result.reshape((self._batch, self.groups, each := self.kernel[0] // self.groups, self._count))
        return _permuted(parts, 1, 0, 3, 2).reshape((self.groups, self._batch * self._count, each))


def convolution(
    input: Node,
    weight: Node,
    bias: Node | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Node:
    if transposed:
        reach = (np.array(input.shape[2:]) - 1) * stride + (np.array(weight.shape[2:]) - 1) * dilation + 1
        image = (input.shape[0], weight.shape[1] * groups, *(reach + output_padding - 2 * np.array(padding)).tolist())
        result = _Windows(image, weight.shape, stride, padding, dilation, groups).image_gradient(input, weight)
    else:
        result = _Windows(input.shape, weight.shape, stride, padding, dilation, groups).convolved(input, weight)
    return result if bias is None else result + bias.reshape((bias.size, *[1] * (len(input.shape) - 2)))


def convolution_backward(
    grad_output: Node,
    input: Node,
    weight: Node,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    groups: int,
    **_: object,
) -> tuple[Node, Node, Node]:
    image, result = (grad_output, input) if transposed else (input, grad_output)
    windows = _Windows(image.shape, weight.shape, stride, padding, dilation, groups)
    of_input = (windows.convolved if transposed else windows.image_gradient)(grad_output, weight)
    return of_input, windows.weight_gradient(result, image), grad_output.sum([0, *range(2, len(image.shape))], False)
