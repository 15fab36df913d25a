"""The GAN's settings."""

from typing import Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from graphs.support.typed_table import TypedTable


class GanSettings(TypedTable):
    """The defaults suit a CPU; `PAPER_GAN` has the sizes of Knyazev et al., Tables 4 and 5."""

    embedding_width: PositiveInt = 64
    graph_layers: PositiveInt = Field(default=3, le=64)
    layout_width: PositiveInt = Field(default=32, ge=2)
    refinement_widths: tuple[PositiveInt, ...] = Field(default=(32, 32), min_length=1, max_length=64)
    discriminator_width: PositiveInt = Field(default=16, ge=4)
    patch_size: PositiveInt = 2  # side of the patches in the bank and before the discriminators
    map_pooling: PositiveInt = 2  # the global discriminator sees the map this many times smaller
    bank_size: PositiveInt = 128  # patches kept for each class
    paste: bool = True  # a fake starts from the bank's patches, pasted into their boxes
    retouch: bool = True  # the generator corrects those patches; without this it draws on the map, as the paper's does
    borrowed: float = Field(default=0.25, ge=0, le=1)  # the share of a retouched patch's variance that is another's
    spread: PositiveFloat = 1.12  # on the deviations: new photos vary more than those that the generator was fitted to
    unblend: bool = True  # correct the patches before pasting, so that overlapping boxes do not blur each other
    paint: bool = True  # the graphs that have no photo get fakes too
    learned: bool = True  # without this there is no generator and no discriminator: a fake is the pasted patches alone
    visual_conditioning: bool = True  # without this the bank is not used, and nothing is pasted
    global_terms: bool = False  # a discriminator of whole maps too. To fool it, retouched fakes crowd together.
    box_steps: PositiveInt = 600  # training steps of the box predictor, where one is used
    adversarial_weight: NonNegativeFloat = 5  # γ of equation 6. Adam cancels it, except beside the next.
    matching_weight: NonNegativeFloat = 500  # of the energy score between retouched and real patches of one graph
    generator_learning_rate: PositiveFloat = 2e-3
    discriminator_learning_rate: PositiveFloat = 4e-4

    @property
    def retouches(self) -> bool:
        return self.retouch and self.paste and self.visual_conditioning

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if self.unblend and self.patch_size > 2:  # the work grows with its sixth power
            raise ValueError("unblend needs a patch_size of 1 or 2; set unblend = false")
        if not (self.learned or self.visual_conditioning):
            raise ValueError("with neither learned nor visual_conditioning, nothing is left to make a fake from")
        return self


PAPER_GAN = GanSettings(
    embedding_width=200,
    graph_layers=5,
    layout_width=64,
    refinement_widths=(128, 256, 512),
    discriminator_width=256,
    patch_size=7,
    map_pooling=1,
    bank_size=32,
    paste=False,
    retouch=False,
    unblend=False,
    global_terms=True,
    box_steps=20_000,
    generator_learning_rate=1e-4,
    discriminator_learning_rate=2e-4,
)
