PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed
LOWEST ?= .venv/lowest

.PHONY: demo test test-all test-lowest lint wheel

demo: $(READY)
	$(BIN)/python run.py demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

test-all: $(READY)
	$(BIN)/python -m pytest -q -m ""

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/python -m pytest -q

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

# $(call install,VENV,PIP_OPTIONS). The last package is the tests' oracle for corruptions. It asks for the OpenCV with a
# GUI, which would replace the headless one.
define install
$(PYTHON) -m venv $(1)
$(1)/bin/python -m pip install -q $(2) -e ".[dev]"
$(1)/bin/python -m pip install -q --no-deps imagecorruptions-imaug==1.1.5
touch $@
endef

$(READY): requirements.txt pyproject.toml
	$(call install,.venv)

$(LOWEST)/installed: requirements.txt pyproject.toml
	mkdir -p $(LOWEST) && sed 's/>=/==/' requirements.txt > $(LOWEST)/bounds.txt
	$(call install,$(LOWEST),--no-compile -r $(LOWEST)/bounds.txt)
