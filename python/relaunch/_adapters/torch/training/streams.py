"""Keeps a backward pass on the thread and the stream that are being watched."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

import torch

# A parameter's node keeps the stream that it was made on. Newer versions can capture it even so.
_CAN_OVERRIDE = hasattr(torch._C, "_set_override_stale_capture_stream")


class _Override:
    """The setting belongs to the process, so the last recording to end puts it back."""

    def __init__(self) -> None:
        self._lock, self._count, self._was_on = threading.Lock(), 0, False

    def __enter__(self) -> None:
        with self._lock:
            self._count += 1
            if self._count == 1:
                self._was_on = torch._C._override_stale_capture_stream()
                torch._C._set_override_stale_capture_stream(True)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._count -= 1
            if not self._count:
                torch._C._set_override_stale_capture_stream(self._was_on)


_override = _Override()


@contextlib.contextmanager
def backward_on_this_thread(is_recording: bool) -> Iterator[None]:
    with torch.autograd.set_multithreading_enabled(False):
        with _override if is_recording and _CAN_OVERRIDE else contextlib.nullcontext():
            yield


def explain_failure(error: BaseException) -> str | None:
    if _CAN_OVERRIDE or not isinstance(error, RuntimeError):
        return None
    if "cudaErrorStreamCaptureImplicit" not in str(error) and "legacy stream" not in str(error):
        return None
    return (
        "an earlier loss or DistributedDataParallel keeps the parameters on the default stream: "
        "detach the losses that you keep, and wrap the model under a torch.cuda.Stream"
    )
