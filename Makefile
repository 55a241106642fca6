# `make demo` and `make test` are all that a fresh clone needs. PYTHON=python3.12 picks the interpreter.
PYTHON ?= python3
VENV ?= .venv
TOOLS := .venv-tools
INSTALL = $(TOOLS)/bin/uv pip install --quiet --compile-bytecode --python $(VENV) --constraint constraints.txt

.PHONY: demo test lint docs

demo: $(VENV)/demo-installed
	$(VENV)/bin/tfdialog demo $(ARGS)

test: $(VENV)/test-installed
	$(VENV)/bin/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(VENV)/test-installed
	$(TOOLS)/bin/ruff check .
	$(TOOLS)/bin/ruff format --check .
	$(TOOLS)/bin/mypy --python-executable $(VENV)/bin/python
	PYTHONPATH=. $(TOOLS)/bin/lint-imports

docs: $(VENV)/test-installed
	$(VENV)/bin/python docs/write_settings.py
	$(VENV)/bin/python -m docs.write_reference

# The tools have an environment of their own: mypy needs a newer typing-extensions than TF-Agents allows.
$(TOOLS)/installed: Makefile
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet uv==0.13.15 ruff==0.17.8 mypy==2.5.0 import-linter==2.18
	touch $@

$(VENV)/demo-installed: setup.py constraints.txt $(TOOLS)/installed
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable '.[demo]'
	$(INSTALL) --no-deps tf-agents==0.19.0
	touch $@

$(VENV)/test-installed: $(VENV)/demo-installed
	$(INSTALL) --editable '.[demo,beam,test]'
	touch $@
