# The tests start their own servers from these packages, in temporary folders.

.PHONY: install-postgres test-postgres
install-postgres:
	ls /usr/lib/postgresql/*/bin/initdb /usr/sbin/pgbouncer >/dev/null 2>&1 || { \
		$(APT) update && \
		$(APT) install -y --no-install-recommends postgresql pgbouncer; }

test-postgres: $(ENV) install-postgres
	$(BIN)/pytest -q tests/real/postgres

# The figures of docs/evidence/faults.md. The usual targets run the same tests with smaller numbers.
.PHONY: faults
faults: $(ENV) install-postgres
	KILLS=1000 STOPS=20 FLIPS=2000 $(BIN)/pytest -v -s \
		tests/store/test_sqlite_faults.py tests/real/postgres/test_faults.py

.PHONY: takeover simulation
takeover: $(ENV) install-postgres
	JOBS=10000 $(BIN)/pytest -q -s tests/real/postgres/test_takeover.py

simulation: $(ENV)
	SEEDS=500 $(BIN)/pytest -q -s tests/simulation -k every_job_settles
