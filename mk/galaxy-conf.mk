# Compares our reading of a job_conf with Galaxy's own code, which gets no network.
.PHONY: test-galaxy-conf
test-galaxy-conf: $(REAL)/galaxy/installed
	tests/real/offline $(REAL)/galaxy/venv/bin/pytest -q tests/real/galaxy_conf
