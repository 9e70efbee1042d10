"""What a network is. Everything here is plain PyTorch."""

from mlpkit.networks.mlp import MLP
from mlpkit.networks.network import Network
from mlpkit.networks.population import Population
from mlpkit.networks.rbf import RBF

__all__ = ["MLP", "RBF", "Network", "Population"]
