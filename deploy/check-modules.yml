# Copy this to .github/workflows/ in your agent's repository, and set the repository variable
# PAPERGRAFT_REPOSITORY to where you keep Papergraft, as owner/name.
# It needs no secrets, and calls no model.
name: Check harness modules

on:
  pull_request:
    paths: ["harness/**"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      # With no name, checkout would take this repository, and run the pull request's own Makefile.
      - name: Require PAPERGRAFT_REPOSITORY
        env:
          SOURCE: ${{ vars.PAPERGRAFT_REPOSITORY }}
        run: |
          if [ -z "$SOURCE" ] || [ "${SOURCE,,}" = "${GITHUB_REPOSITORY,,}" ]; then
            echo "Set the variable PAPERGRAFT_REPOSITORY to Papergraft's own repository." >&2
            exit 1
          fi
      - name: Allow the namespaces that the sandbox needs
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - uses: actions/checkout@v4
        with:
          path: proposal
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.PAPERGRAFT_REPOSITORY }}
          path: papergraft
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Papergraft and its sandbox
        run: make -C papergraft setup
      # From outside the proposal, so that a config in it cannot loosen the limits.
      - name: Check each module that changed
        shell: bash
        run: |
          git -C proposal diff -z --name-only --diff-filter=d HEAD^ HEAD -- 'harness/*.py' |
            xargs -0 -r -I '{}' papergraft/.venv/bin/papergraft check 'proposal/{}'
