PYTHON ?= python$(shell cat .python-version)

.PHONY: demo test lint

demo: .venv-demo/installed
	.venv-demo/bin/finedem demo --overwrite

test: .venv/installed
	.venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# The demo needs only the base install, which has no torch.
.venv-demo/installed: pyproject.toml .python-version
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable .
	touch $@

.venv/installed: pyproject.toml .python-version
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '.[all]' --group dev
	touch $@
