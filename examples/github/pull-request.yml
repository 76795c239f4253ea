# Copy to .github/workflows/, and set the repository variable TILEWATCH_GIT_URL, such as
# https://HOST/OWNER/tilewatch.git@TAG.
#
# tilewatch runs the pull request's own code. So this job has a read-only token, no secrets and a
# disposable runner, where it measures on the CPU. Never trigger it by pull_request_target.
# Move it to a self-hosted GPU runner only if everyone who can open a pull request may run code there.
name: tilewatch

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: tilewatch-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"

      # GitHub may withhold variables from forks: if you take such pull requests, write the URL here.
      - name: Install tilewatch
        env:
          TILEWATCH_GIT_URL: ${{ vars.TILEWATCH_GIT_URL }}
        run: pip install "git+${TILEWATCH_GIT_URL:?set this repository variable}"

      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          persist-credentials: false

      # The PoCL that comes with tilewatch cannot compile for the newest processors. With [python] or [runner]
      # in the settings, none is installed. A fault that doctor finds is left to the next step to judge.
      - name: Make sure of a device
        continue-on-error: true
        run: tilewatch doctor --install-pocl --if-needed

      # --probe also times up to six shapes outside the suite whose choice changed.
      # The branch name reaches the shell as a variable, never as script text.
      - name: Compare with the base branch
        env:
          BASE: ${{ github.base_ref }}
        run: tilewatch compare "origin/$BASE...HEAD" --probe 6 --format md >> "$GITHUB_STEP_SUMMARY"
