"""The GAN's settings."""

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt


class GanSettings(BaseModel):
    """The defaults suit a CPU; `PAPER_GAN` has the sizes of Knyazev et al., Tables 4 and 5."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    embedding_width: PositiveInt = 64
    graph_layers: PositiveInt = 3
    layout_width: PositiveInt = Field(default=32, ge=2)
    refinement_widths: tuple[PositiveInt, ...] = Field(default=(32, 32), min_length=1)
    discriminator_width: PositiveInt = Field(default=16, ge=4)
    patch_size: PositiveInt = 2  # side of the patches in the bank and before the discriminators
    map_pooling: PositiveInt = 2  # the global discriminator sees the map this many times smaller
    bank_size: PositiveInt = 32  # patches kept for each class
    paste: bool = True  # add the generator's output to the bank's patches, pasted into their boxes
    learned: bool = True  # without this there is no generator and no discriminator: a fake is the pasted patches alone
    visual_conditioning: bool = True  # without this the bank is not used, and nothing is pasted
    global_terms: bool = True  # without this there is no discriminator of whole maps
    box_steps: PositiveInt = 600  # training steps of the box predictor, where one is used
    adversarial_weight: NonNegativeFloat = 5  # γ of equation 6
    generator_learning_rate: PositiveFloat = 2e-4
    discriminator_learning_rate: PositiveFloat = 4e-4


PAPER_GAN = GanSettings(
    embedding_width=200,
    graph_layers=5,
    layout_width=64,
    refinement_widths=(128, 256, 512),
    discriminator_width=256,
    patch_size=7,
    map_pooling=1,
    paste=False,
    box_steps=20_000,
    generator_learning_rate=1e-4,
    discriminator_learning_rate=2e-4,
)
