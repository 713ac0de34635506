# The pages of `replay --html`, in headless Chromium. Set CHROMIUM and CHROMEDRIVER to use your own.
SELENIUM := $(REAL)/selenium

.PHONY: install-browser test-browser picture
install-browser: $(ENV)
	command -v $${CHROMEDRIVER:-chromedriver} >/dev/null || { $(APT) update && \
		$(APT) install -y --no-install-recommends chromium chromium-driver fonts-dejavu-core; }
	test -d $(SELENIUM)/selenium || \
		$(BIN)/pip install --quiet --disable-pip-version-check --target $(SELENIUM) 'selenium>=4.20'

test-browser: install-browser
	PYTHONPATH=$(SELENIUM) $(BIN)/pytest -q tests/real/browser

picture: install-browser
	PYTHONPATH=$(SELENIUM) TZ=UTC $(BIN)/python -m tests.real.browser.chromium docs/replay.png
