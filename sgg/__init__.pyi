from .evaluation.recall import score_predictions as score_predictions
from .runs import Run as Run
from .runs import load as load
from .settings import PRESETS as PRESETS
from .settings import Settings as Settings
from .training.detector import train_detector as train_detector
from .training.train import train as train
