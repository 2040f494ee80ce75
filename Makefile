PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint format differential bench bench-quality bench-gangs bench-devices schema clean

demo: $(INSTALLED)
	$(BIN)/lambdag demo

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

differential: $(INSTALLED)
	$(BIN)/python -m tests.differential $(ARGS)

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.throughput $(ARGS)

bench-quality: $(INSTALLED)
	$(BIN)/python -m benchmarks.quality $(ARGS)

bench-gangs: $(INSTALLED)
	$(BIN)/python -m benchmarks.gangs $(ARGS)

bench-devices: $(INSTALLED)
	$(BIN)/python -m benchmarks.devices $(ARGS)

schema: $(INSTALLED)
	$(BIN)/lambdag schema > config.schema.json

clean:
	rm -rf .venv build dist .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "lambdag needs Python 3.11 or later; name one with PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
