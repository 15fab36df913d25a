from .evaluation.recall import score_predictions as score_predictions
from .prediction.predicted import PredictedGraph as PredictedGraph
from .runs.run import Run as Run
from .runs.run import load as load
from .settings.presets import PRESETS as PRESETS
from .settings.settings import Settings as Settings
from .training.detector import train_detector as train_detector
from .training.train import train as train
