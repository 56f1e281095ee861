# Each target installs what it needs. Models download on first use.
.PHONY: demo test test-slow test-long lint setup

demo: setup
	.venv/bin/papergraft demo $(ARGS)

test: setup
	.venv/bin/pytest -n 2 --dist loadfile -m "not slow and not long" $(ARGS)

# Also installs Chromium, and agent frameworks and the Node client under ~/.cache/papergraft/tests.
test-slow: setup
	@sh deploy/setup.sh npm chromium git-lfs
	.venv/bin/pytest -n 2 --dist loadfile -m "slow and not long" $(ARGS)

# The longest scenarios, which CI leaves out. Also installs torch, tau2-bench and AppWorld.
test-long: setup
	@sh deploy/setup.sh npm chromium git-lfs
	.venv/bin/pytest -n 2 --dist loadfile -m long $(ARGS)

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

setup:
	@sh deploy/setup.sh
