PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
# onedl-mmrotate is published only as source. It is pure Python, so nothing is compiled.
PIP_INSTALL := $(BIN)/pip install -q -c constraints.txt --only-binary :all: --no-binary onedl-mmrotate
TEST_WORKERS ?= 2

.PHONY: demo test lint docs

demo: $(VENV)/.installed
	$(BIN)/mmdet-sar-adv demo $(if $(DATA),--data "$(DATA)")

test: $(VENV)/.installed
	OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 $(BIN)/python -m pytest -q -n $(TEST_WORKERS) --dist worksteal

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/codespell
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.installed
	$(BIN)/python docs/build_api.py

$(VENV)/.installed: pyproject.toml setup.py constraints.txt .python-version
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) -e '.[lite,dev]'
	@# mmcv requires the OpenCV build that needs libGL, which servers lack.
	$(BIN)/python -c 'import cv2' 2>/dev/null || { $(BIN)/pip uninstall -qy opencv-python && \
		$(PIP_INSTALL) --force-reinstall --no-deps opencv-python-headless; }
	touch $@
