.PHONY: bench
bench: $(ENV) install-postgres
	command -v parallel >/dev/null || $(APT) install -y --no-install-recommends parallel
	$(BIN)/pip install --quiet --disable-pip-version-check 'eventsourcing[postgres]==9.5.*' msgspec \
		slurm2sql
	$(BIN)/python -m benchmarks.run $(BENCH)
