PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

.PHONY: demo test test-all lint

demo: $(READY)
	$(BIN)/python run.py demo

test: $(READY)
	$(BIN)/python -m pytest -q

test-all: $(READY)
	$(BIN)/python -m pytest -q -m ""

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e ".[dev]"
	@# The tests' oracle for corruptions. It asks for the OpenCV with a GUI, which would replace the headless one.
	$(BIN)/python -m pip install -q --no-deps imagecorruptions-imaug==1.1.5
	touch $@
