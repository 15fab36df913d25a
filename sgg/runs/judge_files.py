"""A run's judge on disk."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from graphs.datasets.fingerprints import Fingerprints
from graphs.errors import InputError, describe
from sgg.judge.judge import Judge, JudgeShape
from sgg.runs.tensors import read_tensors, rebuilt, write_tensors


class JudgeFiles(NamedTuple):
    """The `weights` are written last, so a judge that has them is whole."""

    memory: Path  # what a child rehearses
    fingerprints: Path  # of the images that it has learned from, and the relation model has not
    weights: Path

    @classmethod
    def at(cls, folder: Path, stem: str) -> "JudgeFiles":
        return cls._make(folder / f"{stem}{ending}.safetensors" for ending in ("-memory", "-fingerprints", ""))

    def exists(self) -> bool:
        return self.weights.is_file()

    def required(self) -> "JudgeFiles":
        """These files, if all are there."""
        for path in self:
            if not path.is_file():
                raise InputError(f"the run is incomplete: {path} is missing")
        return self

    def read(self) -> Judge:
        weights, notes = read_tensors(self.weights)
        try:
            shape = JudgeShape.model_validate(notes)
        except ValidationError as error:
            raise InputError(f"{self.weights} is damaged: {describe(error)}") from None
        return rebuilt(partial(Judge, shape), weights, self.weights).eval()

    def write(self, judge: Judge) -> None:
        write_tensors(self.weights, judge.state_dict(), judge.shape.model_dump(mode="json"))

    def joined_with(self, fingerprints: Fingerprints) -> Fingerprints:
        """Those fingerprints, and the judge's if there is one."""
        if not self.exists():
            return fingerprints
        return fingerprints.joined(Fingerprints.from_tensors(read_tensors(self.fingerprints)[0]))
