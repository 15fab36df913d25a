import json

import pytest


@pytest.fixture
def dataset(tmp_path):
    """Writes JSON files, given by name, into one folder and returns it."""

    def write(files):
        folder = tmp_path / "dataset"
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(json.dumps(content), encoding="utf-8")
        return folder

    return write
