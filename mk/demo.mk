.PHONY: demo
demo: $(ENV)
	@PATH="$(abspath $(BIN)):$$PATH" sh examples/demo.sh
