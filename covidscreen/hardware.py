"""What this process may compute on, found without starting CUDA."""

import os
from functools import cache


def count_gpus() -> int:
    """NVML leaves CUDA untouched; starting CUDA here could put every worker on GPU 0."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return _installed_gpus()
    named = [device.strip() for device in visible.split(",")]
    usable = [device for device in named if device.isdigit() or device.startswith(("GPU", "MIG"))]
    return len(usable) if usable and _installed_gpus() else 0


@cache
def _installed_gpus() -> int:
    import pynvml

    try:
        pynvml.nvmlInit()
        return int(pynvml.nvmlDeviceGetCount())
    except pynvml.NVMLError:
        return 0
