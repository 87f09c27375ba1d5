BIN := .venv/bin
DATA ?= $(RECSYS_DATA)
# Petastorm is installed wherever it can run.
EXTRAS = dev$$($(BIN)/python -c 'import sys; print(",petastorm" * (sys.version_info < (3, 13)))')

.PHONY: help install demo test lint format dist cluster-test package-test bench clean

help: ## list these targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/  make \1|\2/p' Makefile | awk -F'|' '{printf "%-22s%s\n", $$1, $$2}'

install: .venv/installed ## build .venv; with PYTHON=python3.11, on the older libraries that Petastorm needs

.venv/installed: setup.py .python-version
	python=$$(scripts/prerequisites.sh) && "$$python" -m venv --clear .venv
	$(BIN)/pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@

demo: install ## run the main job on generated data, and print sample lists
	test -f demo/data/movies.csv || { rm -rf demo/data && $(BIN)/recsys generate --output demo/data; }
	$(BIN)/recsys run --ratings demo/data --output demo/out
	for user in 1 2; do echo; echo "User $$user:"; $(BIN)/recsys recommend --user $$user -n 5 --output demo/out || exit; done

test: install ## run the tests; with RECSYS_DATA set, those on real ratings too
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist loadfile

lint: install ## ruff on all code, mypy and the order of imports on the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: install ## format the code, and write docs/settings.md again
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/recsys settings > docs/settings.md

dist: install ## build the wheel, and the executors' archive for --archives
	scripts/dist.sh

cluster-test: dist ## run the jobs on a standalone master and two workers
	$(BIN)/pytest -o faulthandler_timeout=1400 tests/deploy/cluster.py

package-test: install ## run the main job from a wheel, here and with Petastorm on Python 3.11
	$(BIN)/pytest -o faulthandler_timeout=1400 tests/deploy/package.py

bench: install ## the benchmarks of docs/benchmarks.md; DATA=folder adds the real sets
	$(BIN)/pip install --quiet --editable ".[bench,$(EXTRAS)]"
	$(if $(DATA),$(BIN)/python benchmarks/quality.py $(DATA))
	$(if $(DATA),$(BIN)/python benchmarks/quality_shop.py $(DATA))
	$(if $(DATA),$(BIN)/python benchmarks/quality_tables.py $(DATA))
	$(if $(DATA),$(BIN)/python benchmarks/quality_records.py $(DATA))
	$(BIN)/python benchmarks/speed.py $(if $(DATA),--data $(DATA))
	$(BIN)/python benchmarks/speed_runs.py
	$(BIN)/python benchmarks/speed_commands.py
	$(BIN)/python benchmarks/in_spark.py speed 33m
	$(BIN)/python benchmarks/growth.py

clean: ## remove everything that is built
	rm -rf .venv build dist demo benchmarks/work *.egg-info
