from .dataset import render_dataset as render_dataset
from .scenes import HELD_OUT as HELD_OUT
