"""Compares REST with the published ERRNet, in fp32 on the CPU as its authors ran it. Weights do not affect speed."""

import math
from functools import partial

import torch

from undome.choices import NetworkName
from undome.filter.sample import TILE
from undome_cli.bench.clips import Case, Clips
from undome_cli.bench.figures import Figure, measure_median_times
from undome_cli.bench.files import write_jpegs
from undome_cli.bench.service_process import ServiceProcess
from undome_models.network.contract import NetworkConfig
from undome_models.papers.errnet.network import Errnet


@torch.inference_mode()
def _run_tiles(network: Errnet, tile_count: int) -> None:
    for _ in range(tile_count):
        network(torch.rand(1, 3, TILE, TILE))


def measure_errnet(clips: Clips, case: Case) -> list[Figure]:
    data = write_jpegs(clips, case)[0].read_bytes()
    tile_count = math.prod(math.ceil(side / TILE) for side in case.size)
    with ServiceProcess(clips.directory, {}) as service:
        service.wait_until_ready()
        (rest_s,) = measure_median_times(partial(service.send_request, "/v1/clean", data), repeats=11)
    network = Errnet(NetworkConfig(architecture=NetworkName.ERRNET)).eval()
    _run_tiles(network, 1)
    (errnet_s,) = measure_median_times(partial(_run_tiles, network, tile_count), repeats=1)
    return [
        Figure(f"the published ERRNet on {tile_count} tiles", "ms", errnet_s * 1000, rest_s * 1000, f"REST, {case}")
    ]
