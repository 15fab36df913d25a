import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

import run

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real photos and annotations, which is not part of the project."""
    folder = Path(os.environ.get("SGG_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real data: SGG_TEST_DATA names its folder")
    return folder


@pytest.fixture(scope="session", autouse=True)
def feature_cache(tmp_path_factory):
    with patch.dict(os.environ, SGG_CACHE=str(tmp_path_factory.mktemp("cache"))):
        yield


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture(scope="session")
def cli():
    """Runs the command line in this process."""

    def call(*arguments):
        out, err = io.StringIO(), io.StringIO()
        with (
            patch.object(sys, "argv", ["sgg", *map(str, arguments)]),
            redirect_stdout(out),
            redirect_stderr(err),
            pytest.raises(SystemExit) as stop,
        ):
            run.main()
        return Outcome(stop.value.code or 0, out.getvalue(), err.getvalue())

    return call
