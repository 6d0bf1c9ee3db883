PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint speed gpu-check

demo: .venv/.installed
	$(BIN)/python train.py out=runs/demo-rules overwrite=true
	$(BIN)/python infer.py checkpoint=runs/demo-rules out=results/demo-rules clusters=4 overwrite=true
	$(BIN)/python train.py model=hso out=runs/demo-hso overwrite=true
	$(BIN)/python infer.py checkpoint=runs/demo-hso out=results/demo-hso overwrite=true
	@printf '\nOpen these in a browser:\n'
	@printf '  %s/report.html\n' runs/demo-rules results/demo-rules runs/demo-hso results/demo-hso

# Two processes of one thread each are nearly twice as fast as one with two.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# DATA is the folder of data sets that docs/results.md describes.
speed: .venv/.installed-dev
	$(BIN)/python benchmarks/deep_speed.py "$(DATA)"
	$(BIN)/python benchmarks/deep_speed.py "$(DATA)" --parts objects scaling
	$(BIN)/python benchmarks/speed.py "$(DATA)"
	$(BIN)/python benchmarks/hso_speed.py "$(DATA)"

gpu-check: .venv/.installed-dev
	$(BIN)/python -c "import torch; print(torch.cuda.get_device_name())"
	OMP_NUM_THREADS=3 $(BIN)/python -m pytest -n 4 --dist loadfile -k "cuda or gpu or reading"
	$(BIN)/python benchmarks/gpu.py

ifneq ($(filter speed,$(MAKECMDGOALS)),)
ifndef DATA
$(error give the folder of data sets, as in: make $(MAKECMDGOALS) DATA=folder)
endif
endif

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ .venv/.installed
