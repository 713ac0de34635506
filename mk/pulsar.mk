PULSAR := $(REAL)/pulsar
PULSAR_PIP := $(PULSAR)/bin/uv pip install --quiet --python $(PULSAR)/bin/python

# Pulsar uses pycurl whenever it can import it, so that goes where only some tests look.
$(PULSAR)/installed: pyproject.toml
	$(PYTHON) -m venv $(PULSAR)
	$(PULSAR)/bin/pip install --quiet --disable-pip-version-check uv
	$(PULSAR_PIP) --editable ".[testing]" pulsar-app==0.16.0 gunicorn kombu pytest-timeout
	$(PULSAR_PIP) --target $(PULSAR)/with-pycurl pycurl
	touch $@

.PHONY: test-pulsar
test-pulsar: $(PULSAR)/installed
	tests/real/offline $(PULSAR)/bin/pytest -q --timeout=300 tests/real/pulsar
