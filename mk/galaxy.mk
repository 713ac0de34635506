GALAXY_VERSION := 26.1.2
GALAXY := $(REAL)/galaxy
GALAXY_PIP := $(GALAXY)/venv/bin/uv pip install --quiet --python $(GALAXY)/venv/bin/python

# galaxy-app ships the versions that Galaxy pins, so it comes first and alone. certifi is only
# a list of authorities, which the tests never use, and mirrors lag behind its pin.
$(GALAXY)/installed: pyproject.toml
	$(PYTHON) -m venv $(GALAXY)/venv
	$(GALAXY)/venv/bin/pip install --quiet --disable-pip-version-check uv
	$(GALAXY_PIP) --no-deps galaxy-app==$(GALAXY_VERSION)
	grep -Ev '^(-|certifi=)' $(GALAXY)/venv/lib/*/site-packages/galaxy/dependencies/pinned-requirements.txt \
		>$(GALAXY)/pins.txt
	$(GALAXY_PIP) --constraints $(GALAXY)/pins.txt --editable ".[testing]" pytest-timeout uvicorn \
		galaxy-app==$(GALAXY_VERSION) galaxy-web-apps==$(GALAXY_VERSION) \
		total-perspective-vortex==3.3.0 "psycopg[binary]"
	touch $@

.PHONY: install-rabbitmq test-galaxy test-galaxy-deployed
# The tests start their own broker from this package.
install-rabbitmq:
	test -x /usr/lib/rabbitmq/bin/rabbitmq-server || { \
		$(APT) update && \
		$(APT) install -y --no-install-recommends rabbitmq-server; }

test-galaxy: $(GALAXY)/installed $(REAL)/pulsar/installed install-rabbitmq test-galaxy-conf
	tests/real/offline $(GALAXY)/venv/bin/pytest -q tests/real/galaxy

# It starts a Slurm cluster in namespaces, and so needs root.
test-galaxy-deployed: $(GALAXY)/installed $(REAL)/pulsar/installed install-postgres install-slurm
	$(GALAXY)/venv/bin/python -m tests.real.galaxy_deployed.in_cluster \
		$(GALAXY)/venv/bin/pytest -q tests/real/galaxy_deployed
