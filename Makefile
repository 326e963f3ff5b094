PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo serve test test-real lint fuzz bench

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

# Quick when nothing changed, so every target runs it.
install: $(BIN)/uv
	@$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[all]' --group dev
	@$(BIN)/python -m compileall -q build/__editable__*

demo: install
	@$(BIN)/kakehi demo

serve: install
	@$(BIN)/kakehi serve

test: install
	$(BIN)/pytest -q -n 2

test-real: install
	$(BIN)/pytest -q -m real tests/real

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy tests/typing
	$(BIN)/lint-imports

fuzz: install
	$(BIN)/uv pip install --quiet --python $(BIN)/python --group fuzz
	$(BIN)/python -m tests.fuzz $(ONLY)

bench: install
	$(BIN)/python -m benchmarks $(ONLY)
