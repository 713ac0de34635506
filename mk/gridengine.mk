# The tests start their own clusters from Debian's packages, in namespaces, and so need root.
.PHONY: install-gridengine test-gridengine
install-gridengine:
	tests/real/gridengine/cluster.sh install

test-gridengine: $(ENV) install-gridengine
	$(BIN)/pytest -q -n 4 --dist worksteal tests/real/gridengine
