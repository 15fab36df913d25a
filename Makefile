PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

.PHONY: demo test test-all lint wheel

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

# From a copy, so that no earlier build gets in; into a folder of its own, with the dependencies of .venv.
wheel: $(READY)
	rm -rf build dist && mkdir -p build/source build/elsewhere
	cp -r README.md pyproject.toml requirements.txt run.py graphs perturb plausibility generator sgg build/source
	$(BIN)/python -m pip wheel -q --no-deps --wheel-dir dist build/source
	$(BIN)/python -m pip install -q --no-deps --target build/installed dist/*.whl
	cd build/elsewhere && export PYTHONPATH=../installed \
	  && ../../$(BIN)/python -c "import sgg; assert 'installed' in sgg.__file__" \
	  && ../installed/bin/sgg predict starter ../../docs/images/demo.png --out graphs.jsonl \
	  && ../installed/bin/sgg inspect graphs.jsonl --out graphs.html

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e ".[dev]"
	@# The tests' oracle for corruptions. It asks for the OpenCV with a GUI, which would replace the headless one.
	$(BIN)/python -m pip install -q --no-deps imagecorruptions-imaug==1.1.5
	touch $@
