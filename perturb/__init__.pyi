from .base import Perturbation as Perturbation
from .corruptions import Corruption as Corruption
from .factory import make_perturbation as make_perturbation
from .graphn import GraphN as GraphN
from .hit_rate import hit_rates as hit_rates
from .neigh import Neigh as Neigh
from .oracle import OracleZS as OracleZS
from .rand import Rand as Rand
