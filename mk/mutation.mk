# Not part of CI. `make mutation MUTATE='place retry'` takes only those modules of core/.
MUTMUT := $(REAL)/mutmut

.PHONY: mutation
mutation: $(ENV)
	test -d $(MUTMUT)/mutmut || $(BIN)/pip install --quiet --disable-pip-version-check \
		--target $(MUTMUT) --no-deps mutmut==3.10.0 libcst==1.10.0
	PYTHONPATH=$(MUTMUT) $(BIN)/python -m tests.mutation.run --results $(REAL)/mutants.json $(MUTATE)
