# One device's night. Copy to .github/workflows/, together with nightly.yml, which calls it for each device.
name: tilewatch nightly on one device

on:
  workflow_call:
    inputs:
      device:
        type: string
        required: true
    secrets:
      TILEWATCH_WEBHOOK:
        required: false

env:
  RESULTS_BRANCH: tilewatch-results
  # Names the series, so that it outlives a change of host name.
  TILEWATCH_MACHINE: ${{ inputs.device }}

defaults:
  run:
    shell: bash

jobs:
  measure:
    runs-on: [self-hosted, "${{ inputs.device }}"]
    timeout-minutes: 150
    permissions:
      contents: read
    outputs:
      packed: ${{ steps.upload.outcome }}
    steps:
      - uses: actions/checkout@v7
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

      - uses: actions/upload-artifact@v7
        id: upload
        if: always() && steps.pack.outcome == 'success'
        with:
          name: tilewatch-${{ inputs.device }}
          path: ${{ runner.temp }}/${{ inputs.device }}.tgz
          overwrite: true

      # The Measure step has already set the job's status.
      - name: Summarise
        if: always() && steps.restore.outcome == 'success'
        run: tilewatch report --format md >> "$GITHUB_STEP_SUMMARY" || true

  # The only job that may write to the repository runs none of its code.
  store:
    needs: measure
    if: always() && needs.measure.outputs.packed == 'success'
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7

      - uses: actions/download-artifact@v8
        with:
          name: tilewatch-${{ inputs.device }}
          path: ${{ runner.temp }}

      # If another device pushes first, this starts again from what that one stored.
      - name: Merge and store results
        run: |
          device="devices/$TILEWATCH_MACHINE"
          git switch --orphan tilewatch-staging
          for attempt in {1..20}; do
            stored=$(git ls-remote --heads origin "refs/heads/$RESULTS_BRANCH")
            if [ -n "$stored" ]; then
              git fetch --depth 1 origin "refs/heads/$RESULTS_BRANCH"
              git reset --quiet --hard FETCH_HEAD
            fi
            mkdir -p "$device" .asv
            tar -xzf "$RUNNER_TEMP/$TILEWATCH_MACHINE.tgz" -C "$device"
            cp -R "$device/." .asv
            git add --force devices .asv
            git diff --cached --quiet || git -c user.name=tilewatch -c user.email=tilewatch@users.noreply.github.com \
              commit --quiet --message "Record $TILEWATCH_MACHINE in run $GITHUB_RUN_ID"
            git push origin "HEAD:refs/heads/$RESULTS_BRANCH" && exit 0
            sleep $((RANDOM % attempt))
          done
          exit 1
