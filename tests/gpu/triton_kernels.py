"""Triton finds a kernel's names among its module's globals, so this is a file of its own."""

import triton
import triton.language as tl


@triton.jit
def add_scaled(x, y, scale, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(y + at) + scale * tl.load(x + at))
