# The local runner under cgroup v2 and systemd, in qemu. The kernel is unpacked, and not installed.
.PHONY: test-cgroup2
$(REAL)/kernel:
	$(APT) update
	$(APT) install -y --no-install-recommends --no-upgrade \
		qemu-system-x86 busybox-static cpio systemd dbus
	mkdir -p $@.new
	cd $@.new && apt-get -qq download \
		$$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ {print $$2}') && \
		dpkg-deb -x *.deb . && rm *.deb
	mv $@.new $@

test-cgroup2: $(ENV) $(REAL)/kernel
	$(BIN)/python -m compileall -q lifecycle  # the guest cannot write, and is slow
	$(BIN)/pytest -q tests/real/cgroup2
