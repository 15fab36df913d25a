"""An experiment's TOML file. docs/experiments.md describes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveInt, ValidationError, field_validator, model_validator

from graphs.errors import InputError, describe, first_unknown, nearest_names
from graphs.support.options import Split
from graphs.support.typed_table import TypedTable
from perturb.corruptions import NAMES, Corruption
from sgg.evaluation.matching import KS
from sgg.settings.choices import MOST_FOLDS, Debias, Preset, Task
from sgg.settings.model_table import model_class
from sgg.settings.presets import PRESETS
from sgg.settings.settings import Settings, read_toml

Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)]
MEASURES = (*(f"{kind}R@{most}" for kind in ("", "m", "ng", "ngm") for most in KS), "fidelity")


class _Strict(TypedTable):
    entry_name = "key"


class Evaluation(_Strict):
    """One column of the table."""

    task: Task = "sgcls"
    measure: str = "R@50"
    subset: Literal["all", "zero_shot", "10_shot", "100_shot"] = "all"
    corruptions: list[str] = Field(default=[])  # the mean over these; none means clean images
    severity: int = 5

    @field_validator("corruptions", mode="before")
    @classmethod
    def _listed(cls, names: Any) -> Any:
        return list(NAMES) if names == "all" else [names] if isinstance(names, str) else names

    @model_validator(mode="after")
    def _can_be_measured(self) -> Self:
        if fault := first_unknown("measure", [self.measure], MEASURES):
            raise ValueError(fault)
        is_clean = self.conditions() == [None]
        if is_clean and "severity" in self.model_fields_set:
            raise ValueError("a severity needs `corruptions`")
        if self.measure == "fidelity" and not (is_clean and self.subset in ("all", "zero_shot")):
            raise ValueError("fidelity is measured on clean images, for the subset all or zero_shot")
        return self

    def conditions(self) -> Sequence[Corruption | None]:
        return [Corruption(name, self.severity) for name in self.corruptions] or [None]


class _Variant(_Strict):
    model_config = ConfigDict(extra="allow")  # the other keys are settings

    seeds: Seeds | None = None
    baseline: str | None = None
    evaluations: list[str] | None = Field(default=None, min_length=1)
    reweight: NonNegativeFloat = 0
    debias: Debias = "none"
    datasets: PositiveInt | None = None
    updates_of: str | None = None


class _File(_Strict):
    title: str | None = None
    preset: Preset = "default"
    split: Split = "test"
    folds: int | None = Field(default=None, ge=2, le=MOST_FOLDS)
    seeds: Seeds = Field(default=[0, 1, 2])
    settings: dict[str, Any] = Field(default={})
    variants: dict[str, _Variant] = Field(min_length=1)
    evaluations: dict[str, Evaluation] = Field(min_length=1)


@dataclass(frozen=True)
class Variant:
    """One row of the table."""

    settings: Settings
    seeds: Sequence[int]
    baseline: str
    evaluations: Mapping[str, Evaluation]
    reweight: float
    debias: Debias
    datasets: int | None = None  # it trains on the first so many; by default on all
    updates_of: "Variant | None" = None  # its epochs are the fewest that give as many updates as that one has

    @property
    def evaluates_sgdet(self) -> bool:
        return any(evaluation.task == "sgdet" for evaluation in self.evaluations.values())


@dataclass(frozen=True)
class Experiment:
    title: str
    split: Split
    folds: int | None  # cross-validation, in place of the split
    variants: Mapping[str, Variant]
    evaluations: Mapping[str, Evaluation]

    @classmethod
    def read(
        cls,
        path: Path,
        *,
        preset: Preset | None = None,
        overrides: Mapping[str, Mapping[str, Any]] | None = None,
        seeds: Sequence[int] = (),
    ) -> "Experiment":
        """A variant changes the file's settings, which change the preset. `overrides`, by source, come last."""
        try:
            file = _File.model_validate(read_toml(path))
        except ValidationError as error:
            raise InputError(f"{path}: {describe(error)}") from None
        if file.folds and "split" in file.model_fields_set:
            raise InputError(f"{path}: give `split` or `folds`, not both: folds score the train and val splits")
        start, variants = PRESETS[preset or file.preset], {}
        for name, entry in file.variants.items():
            place, changes = f"{path}, variant {name!r}", entry.model_extra or {}
            if "seed" in changes or "seed" in file.settings:
                raise InputError(f"{place}: list the seeds as `seeds = [...]`, not as the setting `seed`")
            if fault := first_unknown("setting", changes, [*Settings.model_fields, *_Variant.model_fields]):
                raise InputError(f"{place}: {fault}")
            settings = start.layered({f"{path}, [settings]": file.settings, place: changes, **(overrides or {})})
            baseline = _known(entry.baseline or next(iter(file.variants)), file.variants, place)
            wanted = [_known(key, file.evaluations, place) for key in entry.evaluations or file.evaluations]
            try:
                (model := model_class(settings.model)).require_debias(entry.debias)
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
            evaluations = {
                key: at
                for key in wanted
                if (
                    settings.uses_gan if (at := file.evaluations[key]).measure == "fidelity" else at.task in model.tasks
                )
            }
            its_seeds = list(dict.fromkeys(seeds or entry.seeds or file.seeds))
            variants[name] = Variant(
                settings, its_seeds, baseline, evaluations, entry.reweight, entry.debias, entry.datasets
            )
        for name, entry in file.variants.items():
            if entry.updates_of is not None:
                place = f"{path}, variant {name!r}"
                other = _known(entry.updates_of, file.variants, place)
                if "epochs" in (entry.model_extra or {}):
                    raise InputError(f"{place}: give `epochs` or `updates_of`, not both")
                if file.variants[other].updates_of is not None:
                    raise InputError(f"{place}: `updates_of` names {other!r}, which has an `updates_of` itself")
                variants[name] = replace(variants[name], updates_of=variants[other])
        for key in file.evaluations:
            if not any(key in variant.evaluations for variant in variants.values()):
                raise InputError(
                    f"{path}, evaluation {key!r}: no variant has it; fidelity needs a GAN, and a task its model"
                )
        return cls(file.title or path.stem, file.split, file.folds, variants, file.evaluations)

    @property
    def corrupts_images(self) -> bool:
        return any(evaluation.corruptions for evaluation in self.evaluations.values())

    def only(self, names: Sequence[str]) -> dict[str, Variant]:
        """These variants, or with no names all, in the file's order."""
        wanted = {_known(name, self.variants, "--only") for name in names}
        return {name: variant for name, variant in self.variants.items() if name in wanted or not wanted}


def _known(name: str, names: Mapping[str, Any], place: str) -> str:
    if name not in names:
        raise InputError(f"{place}: the file defines no {name!r}; nearest: {nearest_names(name, names)}")
    return name
