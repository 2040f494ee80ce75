PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo check test compiled browser test-image lint format differential chaos soak schema manifests clean
.PHONY: bench bench-quality bench-gangs bench-devices bench-collisions bench-audit bench-rebalance
.PHONY: bench-bad-cases bench-starvation

demo: $(INSTALLED)
	$(BIN)/lambdag demo

# For daily work: it starts no control plane and no browser.
check: compiled lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not slow' tests/commands tests/login tests/unit $(ARGS)

# GOGC trades the memory of the sandbox's programs for their CPU.
test: compiled browser
	GOGC=400 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

# Once, and not in each of the many processes that the tests start.
compiled: $(INSTALLED)
	$(BIN)/python -m compileall -q --invalidation-mode checked-hash lambdag
	$(BIN)/python -c 'from lambdag.planner.warmup import warm_up; warm_up()'

# The audit's page is tested in Chromium. Only root can be given it here.
browser:
	@[ -n "$$LAMBDAG_CHROMIUM" ] || which chromium chromium-browser google-chrome | grep -q . \
		|| [ "$$(id -u)" != 0 ] \
		|| { apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium >/dev/null; }

test-image: $(INSTALLED)
	$(BIN)/pytest tests/image.py $(ARGS)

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

chaos: $(INSTALLED)
	$(BIN)/python -m tests.chaos $(ARGS)

soak: $(INSTALLED)
	$(BIN)/python -m benchmarks.soak $(ARGS)

bench: compiled
	$(BIN)/python -m benchmarks.speed $(ARGS)

bench-quality: $(INSTALLED)
	$(BIN)/python -m benchmarks.quality $(ARGS)

bench-bad-cases: $(INSTALLED)
	$(BIN)/python -m benchmarks.bad_cases $(ARGS)

bench-gangs: $(INSTALLED)
	$(BIN)/python -m benchmarks.gangs $(ARGS)

bench-starvation: $(INSTALLED)
	$(BIN)/python -m benchmarks.starvation $(ARGS)

bench-devices: $(INSTALLED)
	$(BIN)/python -m benchmarks.devices $(ARGS)

bench-collisions: $(INSTALLED)
	$(BIN)/python -m benchmarks.collisions $(ARGS)

bench-audit: $(INSTALLED)
	$(BIN)/python -m benchmarks.audit $(ARGS)

bench-rebalance: $(INSTALLED)
	$(BIN)/python -m benchmarks.rebalance $(ARGS)

schema: $(INSTALLED)
	$(BIN)/lambdag schema > config.schema.json

manifests: schema
	$(BIN)/python -m charts.generate

clean:
	rm -rf .venv build dist .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "lambdag needs Python 3.11 or later; name one with PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
