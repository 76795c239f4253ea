# Copy to .github/workflows/. It needs:
# - the repository variable TILEWATCH_GIT_URL, such as https://HOST/OWNER/tilewatch.git@TAG;
# - the repository variable TILEWATCH_DEVICES, a list of runner labels such as ["mali-g78", "rtx-4090"];
# - a self-hosted runner for each label, with Python 3.11 or later and an OpenCL driver;
# - optionally the secret TILEWATCH_WEBHOOK.
#
# Results live on the branch tilewatch-results, since caches and artifacts expire: each device's own in
# devices/NAME, and all of them merged in .asv. To see them, check that branch out and run
# `tilewatch dashboard --results PATH/.asv/results`.
name: tilewatch nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Each night starts from what the night before stored.
concurrency: tilewatch-nightly

env:
  RESULTS_BRANCH: tilewatch-results

defaults:
  run:
    shell: bash

jobs:
  measure:
    strategy:
      fail-fast: false
      matrix:
        device: ${{ fromJSON(vars.TILEWATCH_DEVICES) }}
    runs-on: [self-hosted, "${{ matrix.device }}"]
    timeout-minutes: 150
    env:
      # Names the series, so that it outlives a change of host name.
      TILEWATCH_MACHINE: ${{ matrix.device }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false

      - name: Install tilewatch
        env:
          TILEWATCH_GIT_URL: ${{ vars.TILEWATCH_GIT_URL }}
        working-directory: ${{ runner.temp }}
        run: |
          python3 -m venv venv
          venv/bin/pip install "git+${TILEWATCH_GIT_URL:?set this repository variable}"
          echo "$PWD/venv/bin" >> "$GITHUB_PATH"

      - name: Restore earlier results
        id: restore
        run: |
          mkdir -p .asv/results .asv/evidence
          stored="origin/$RESULTS_BRANCH:devices/$TILEWATCH_MACHINE"
          if git cat-file -e "$stored" 2>/dev/null; then
            git archive "$stored" | tar -x -C .asv
          fi

      # Exits 1 while a regression is open. What the budget leaves is done the next night.
      - name: Measure
        timeout-minutes: 135
        env:
          TILEWATCH_WEBHOOK: ${{ secrets.TILEWATCH_WEBHOOK }}
        run: tilewatch run --budget 2h

      - name: Pack results
        id: pack
        if: always() && steps.restore.outcome == 'success'
        run: tar -czf "$RUNNER_TEMP/$TILEWATCH_MACHINE.tgz" -C .asv results evidence

      - uses: actions/upload-artifact@v4
        if: always() && steps.pack.outcome == 'success'
        with:
          name: tilewatch-${{ matrix.device }}
          path: ${{ runner.temp }}/${{ matrix.device }}.tgz
          overwrite: true

      # The Measure step has already set the job's status.
      - name: Summarise
        if: always() && steps.restore.outcome == 'success'
        run: tilewatch report --format md >> "$GITHUB_STEP_SUMMARY" || true

  # The only job that may write to the repository runs none of its code.
  store:
    needs: measure
    if: always()
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4

      - uses: actions/download-artifact@v4
        with:
          pattern: tilewatch-*
          merge-multiple: true
          path: ${{ runner.temp }}/packed

      - name: Merge and store results
        run: |
          stored=$(git ls-remote --heads origin "$RESULTS_BRANCH")
          if [ -n "$stored" ]; then
            git fetch --depth 1 origin "$RESULTS_BRANCH"
            git switch --create "$RESULTS_BRANCH" FETCH_HEAD
          else
            git switch --orphan "$RESULTS_BRANCH"
          fi
          for packed in "$RUNNER_TEMP"/packed/*.tgz; do
            device="devices/$(basename "$packed" .tgz)"
            mkdir -p "$device" .asv
            tar -xzf "$packed" -C "$device"
            cp -R "$device/." .asv
          done
          git add --force devices .asv
          if ! git diff --cached --quiet; then
            git -c user.name=tilewatch -c user.email=tilewatch@users.noreply.github.com \
              commit --quiet --message "Record run $GITHUB_RUN_ID"
            git push origin "$RESULTS_BRANCH"
          fi
