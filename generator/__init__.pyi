from .bank import FeatureBank as FeatureBank
from .discriminators import Discriminators as Discriminators
from .gan import Gan as Gan
from .generator import Generator as Generator
from .losses import discriminator_losses as discriminator_losses
from .losses import generator_losses as generator_losses
from .scene import scene_of as scene_of
from .settings import GanSettings as GanSettings
