# What a stranger gets: the wheel, built from the sdist and used outside the checkout. Beside it go
# the lowest versions that we declare. Then the last commit, from its git URL, beside two hosts.
INSTALL := $(abspath $(REAL))/install
UV := $(INSTALL)/tools/bin/uv
HOSTS := snakemake==9.27.2 toil==9.6.0

define offers_plugins
	cd / && $(CURDIR)/tests/real/offline $(INSTALL)/from-git/bin/snakemake --help | grep -e --lifecycle-policy
	cd / && $(CURDIR)/tests/real/offline $(INSTALL)/from-git/bin/python -c \
		'from toil.job import Job; Job.Runner.getDefaultArgumentParser().print_help()' | grep -e --lifecycleWraps
endef

.PHONY: test-install
test-install:
	rm -rf $(INSTALL)
	$(PYTHON) -m venv $(INSTALL)/tools
	$(INSTALL)/tools/bin/pip install --quiet --disable-pip-version-check uv
	$(UV) build --quiet --python $(PYTHON) --out-dir $(INSTALL)/dist
	$(UV) venv --quiet --python $(PYTHON) $(INSTALL)/venv
	$(UV) pip compile --quiet --python $(INSTALL)/venv --resolution lowest-direct \
		--extra testing pyproject.toml --output-file $(INSTALL)/lowest.txt
	$(UV) pip install --quiet --compile-bytecode --python $(INSTALL)/venv $(INSTALL)/dist/*.whl \
		--requirements $(INSTALL)/lowest.txt jsonschema prometheus-client pytest-timeout pytest-xdist
	PATH="$(INSTALL)/venv/bin:$$PATH" sh examples/demo.sh >$(INSTALL)/demo.txt
	grep "succeeded on attempt 3" $(INSTALL)/demo.txt
	mkdir $(INSTALL)/copy
	cp -r pyproject.toml README.md docs examples schema tests $(INSTALL)/copy
	cd $(INSTALL)/copy && ../venv/bin/pytest -q -n auto \
		tests/unit tests/journal tests/scenarios tests/config tests/replay
	$(UV) venv --quiet --python $(PYTHON) $(INSTALL)/from-git
	$(UV) pip install --quiet --python $(INSTALL)/from-git "git+file://$(CURDIR)" $(HOSTS)
	PATH="$(INSTALL)/from-git/bin:$$PATH" sh examples/demo.sh | grep "succeeded on attempt 3"
	$(offers_plugins)
	$(UV) pip install --quiet --python $(INSTALL)/from-git --no-deps --reinstall $(INSTALL)/dist/*.whl
	$(offers_plugins)
