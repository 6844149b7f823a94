# Any recent Python will do: it only installs uv, which then provides the one in .python-version.
PYTHON ?= python3
BIN := .venv/bin
UV := .uv/bin/uv

.PHONY: run test test-slow test-slurm test-conda test-cuda bench lock

run: .venv/installed
	$(BIN)/snakemake --cores all

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile rules
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

test-slow: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m slow

test-slurm: run
	$(BIN)/pytest -m slurm

test-conda test-cuda: test-%: .venv/installed
	$(BIN)/pytest -m $*

bench: .venv/installed
	$(BIN)/python -m benchmarks.run

# Pin the latest release of every library.
lock: $(UV)
	$(UV) pip compile --quiet --upgrade --universal --all-extras --no-annotate \
		--custom-compile-command "make lock" --output-file constraints.txt pyproject.toml

# Start Python outside the clone, where pyenv would insist on the version in .python-version.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv

# Compile the bytecode now, because every job imports torch.
.venv/installed: .python-version pyproject.toml constraints.txt | $(UV)
	@echo "Installing into .venv: about two minutes, and 7 GB on Linux."
	$(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode --constraint constraints.txt \
		--editable ".[slurm,test]"
	touch $@
