VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint

run: $(VENV)/.installed
	@$(BIN)/farm submit jobs/smoke.toml; status=$$?; \
	[ $$status -gt 1 ] || { printf 'Dashboard: ' && $(BIN)/farm dashboard; } && exit $$status

# Some test files mostly wait, so there is one more process than cores. Each process starts several
# others, and the first to import a module compiles it for the rest. GPU tests cannot share a GPU.
# OpenBLAS's idle threads would spin on the cores that the other processes need.
test: export OPENBLAS_THREAD_TIMEOUT := 4
test: export PATH := $(abspath $(BIN)):$(PATH)
test: export PYTHONDONTWRITEBYTECODE :=
test: $(VENV)/.installed-dev
	$(BIN)/pytest -m "not gpu" -n $$(($$(nproc) + 1)) --maxprocesses 8 \
		--dist loadfile --no-loadscope-reorder
	$(BIN)/pytest -m gpu

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml
	infra/install.sh $(VENV)
	touch $@

$(VENV)/.installed-dev: pyproject.toml
	infra/install.sh $(VENV) dev
	touch $(VENV)/.installed $@
