VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint

run: $(VENV)/.installed
	@$(BIN)/farm submit jobs/smoke.toml; status=$$?; \
	[ $$status -gt 1 ] || { printf 'Dashboard: ' && $(BIN)/farm dashboard; } && exit $$status

test: $(VENV)/.installed-dev
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest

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
