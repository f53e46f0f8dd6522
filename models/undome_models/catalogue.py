"""Maps each architecture's name to its network class."""

from pathlib import Path

from undome.choices import NetworkName
from undome_models.network.checkpoint import read_checkpoint
from undome_models.network.compact import CompactErrnet
from undome_models.network.contract import Network, NetworkConfig
from undome_models.papers.dadnet.network import Dadnet
from undome_models.papers.errnet.network import Errnet
from undome_models.papers.ibcln.network import Ibcln
from undome_models.papers.multitask.network import MultitaskGan
from undome_models.papers.ragnet.network import Ragnet

NETWORKS: dict[NetworkName, type[Network]] = {
    NetworkName.COMPACT: CompactErrnet,
    NetworkName.ERRNET: Errnet,
    NetworkName.PLAIN_ERRNET: Errnet,
    NetworkName.IBCLN: Ibcln,
    NetworkName.RAGNET: Ragnet,
    NetworkName.DADNET: Dadnet,
    NetworkName.MULTITASK_GAN: MultitaskGan,
}


def build_network(config: NetworkConfig) -> Network:
    return NETWORKS[config.architecture](config)


def load_checkpoint(path: Path) -> Network:
    return read_checkpoint(path, build_network)
