"""Run a backbone as fast as this host allows. Nothing here imports Dask, Zarr or s3fs."""

from collections.abc import Callable

from covidscreen.features.backbone import Backbone, Mode
from covidscreen.features.engines.base import Engine, Features, Pending, Pixels
from covidscreen.hardware import count_gpus

__all__ = ["Engine", "Features", "Pending", "Pixels", "load_engine"]


def load_engine(
    backbone: Backbone, mode: Mode, weights: Callable[[], bytes], threads: int
) -> Engine:
    """`weights` is called only if they are needed: a cached export stands in for them."""
    if mode == "fast" and not count_gpus():
        from covidscreen.features.engines.openvino import OpenVinoEngine

        return OpenVinoEngine(backbone, weights, threads)
    import torch

    from covidscreen.features.engines.pytorch import CudaEngine, TorchEngine
    from covidscreen.features.networks import load_network

    torch.set_num_threads(threads)
    network = load_network(backbone, weights())
    return CudaEngine(network, half=mode == "fast") if count_gpus() else TorchEngine(network)
