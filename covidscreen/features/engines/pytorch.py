"""PyTorch engines: the float32 reference on CPUs, and the tuned path on CUDA."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from covidscreen.errors import ClusterError
from covidscreen.features.engines.base import Features, Pending, Pixels
from covidscreen.features.networks import Network


class TorchEngine:
    def __init__(
        self, network: Network, device: str = "cpu", dtype: torch.dtype = torch.float32
    ) -> None:
        self.network = network.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.device, self.dtype = device, dtype
        self.name = f"torch-{device}-{str(dtype).removeprefix('torch.')}"
        self.batch_size = 8

    def submit(self, pixels: Pixels) -> Pending:
        features = self._to_host(self.network, torch.tensor(pixels))
        return lambda: features

    def maps(self, pixels: Pixels) -> Features:
        return self._to_host(self.network.trunk, torch.tensor(pixels))

    def pool(self, maps: Features) -> Features:
        return self._to_host(self.network.head, torch.tensor(maps, dtype=self.dtype))

    def _to_host(self, step: Callable[[Tensor], Tensor], inputs: Tensor) -> Features:
        return self._in_batches(step, inputs).cpu().numpy()

    @torch.inference_mode()
    def _in_batches(self, step: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Halves the batch size, for good, whenever the device runs out of memory."""
        while True:
            try:
                batches = inputs.split(self.batch_size)
                return torch.cat([step(batch.to(self.device)).float() for batch in batches])
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise ClusterError(
                        "The GPU has too little free memory for one image."
                    ) from None
                self.batch_size //= 2
            torch.cuda.empty_cache()


class CudaEngine(TorchEngine):
    """Copies the next batch from pinned memory while the card works on the last."""

    def __init__(self, network: Network, *, half: bool) -> None:
        super().__init__(network, "cuda", torch.float16 if half else torch.float32)
        self.batch_size = 128
        self.copies = torch.cuda.Stream()
        # TF32 would make the float32 reference about as coarse as half precision.
        torch.backends.cudnn.allow_tf32 = False

    def submit(self, pixels: Pixels) -> Pending:
        compute = torch.cuda.current_stream()
        pinned = torch.from_numpy(np.ascontiguousarray(pixels)).pin_memory()
        with torch.cuda.stream(self.copies):
            on_card = pinned.to("cuda", non_blocking=True)
        compute.wait_stream(self.copies)
        on_card.record_stream(compute)
        features = self._in_batches(self.network, on_card).to("cpu", non_blocking=True)
        arrived = compute.record_event()

        def wait() -> Features:
            arrived.synchronize()
            return features.numpy()

        return wait
