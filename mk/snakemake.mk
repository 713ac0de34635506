SNAKEMAKE := $(REAL)/snakemake

$(SNAKEMAKE)/installed: pyproject.toml
	$(PYTHON) -m venv $(SNAKEMAKE)
	$(SNAKEMAKE)/bin/pip install --quiet --disable-pip-version-check uv
	$(SNAKEMAKE)/bin/uv pip install --quiet --compile-bytecode --python $(SNAKEMAKE)/bin/python \
		--editable ".[testing]" snakemake==9.27.2 pytest-timeout pytest-xdist
	touch $@

# One test starts a Slurm cluster, and so needs root.
.PHONY: test-snakemake
test-snakemake: $(SNAKEMAKE)/installed install-slurm
	tests/real/offline $(SNAKEMAKE)/bin/pytest -q -n 3 --dist worksteal tests/real/snakemake
