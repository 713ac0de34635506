TOIL := $(REAL)/toil

$(TOIL)/installed: pyproject.toml
	$(PYTHON) -m venv $(TOIL)
	$(TOIL)/bin/pip install --quiet --disable-pip-version-check uv
	$(TOIL)/bin/uv pip install --quiet --python $(TOIL)/bin/python \
		--editable ".[testing]" toil==9.6.0 pytest-timeout
	touch $@

.PHONY: test-toil
test-toil: $(TOIL)/installed
	tests/real/offline $(TOIL)/bin/pytest -q --timeout=300 tests/real/toil
