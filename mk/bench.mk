.PHONY: bench
bench: $(ENV) install-postgres
	$(BIN)/pip install --quiet --disable-pip-version-check 'eventsourcing[postgres]==9.5.*' msgspec
	$(BIN)/python -m benchmarks.run $(BENCH)
