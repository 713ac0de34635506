# The tests start their own clusters from Debian's packages, in namespaces, and so need root.
.PHONY: install-slurm test-slurm
install-slurm:
	tests/real/slurm/cluster.sh install

# Most of the time goes in waiting for Slurm's clocks, so the workers outnumber the cores.
test-slurm: $(ENV) install-slurm
	$(BIN)/pytest -q -n 6 --dist worksteal tests/real/slurm
