"""CUDA graphs for decoding steps, whose kernels take longer to launch than to run."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor


class GraphCache:
    """Captures one CUDA graph per tensor shape on `device`. All graphs share a memory pool."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._pool = device, torch.cuda.graph_pool_handle()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def run(self, shape: Hashable, step: Callable[[], Tensor]) -> Tensor:
        """Replay the graph of `step` for `shape` and return its output, which the next call overwrites.

        `step` must be idempotent and read its inputs from tensors at fixed addresses.
        """
        with torch.cuda.device(self._device):
            if shape not in self._graphs:
                self._graphs[shape] = self._capture(step)
            graph, output = self._graphs[shape]
            graph.replay()
        return output

    def _capture(self, step: Callable[[], Tensor]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        # CUDA libraries initialize themselves in their first call, which cannot be captured.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step()
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
            output = step()
        return graph, output
