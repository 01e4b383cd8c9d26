"""What memory a tensor has."""

from __future__ import annotations

from typing import Any

import torch

PLAIN_TYPES = torch.Tensor, torch.nn.Parameter


def span(tensor: Any) -> tuple[int, int]:
    begin = tensor.data_ptr()
    if tensor.is_contiguous():
        return begin, begin + tensor.nbytes
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return begin, begin + (last + 1) * tensor.element_size()


def is_dense(tensor: Any) -> bool:
    """Whether its elements fill their span, in any order."""
    begin, end = span(tensor)
    return bool(end - begin == tensor.nbytes and 0 not in tensor.stride())


def is_wrapper(tensor: Any) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_plain(tensor: Any) -> bool:
    """Whether it is one strided block of memory."""
    is_strided = tensor.layout is torch.strided and not tensor.is_nested
    return is_strided and (type(tensor) in PLAIN_TYPES or not is_wrapper(tensor))
