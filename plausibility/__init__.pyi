from .language_model import LanguageModel as LanguageModel
from .marking import with_scores as with_scores
from .scores import Scores as Scores
from .scores import score_graphs as score_graphs
from .selection import real_subsets as real_subsets
from .settings import Settings as Settings
