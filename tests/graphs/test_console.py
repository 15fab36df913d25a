import os
import subprocess
import sys
from pathlib import Path


def test_a_label_that_the_locale_cannot_spell_is_escaped():
    code = r"from graphs.console import print_table; print_table(['label'], [['caf\xe9']])"

    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
    )

    assert (done.returncode, done.stdout.split()) == (0, [b"label", rb"caf\xe9"])
