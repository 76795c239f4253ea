# Copy to .github/workflows/, together with nightly-device.yml. It needs:
# - the repository variable TILEWATCH_GIT_URL, such as https://HOST/OWNER/tilewatch.git@TAG;
# - the repository variable TILEWATCH_DEVICES, a list of runner labels such as ["mali-g78", "rtx-4090"];
# - a self-hosted runner of version 2.327.1 or later for each label, with Python 3.11 or later, and an OpenCL
#   driver unless the settings have [python] or [runner];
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

# A job waits a day for a runner that is offline, whatever timeout-minutes says. So no device waits for
# another: each stores its own results, and only its own next night starts after that.
jobs:
  device:
    strategy:
      fail-fast: false
      matrix:
        device: ${{ fromJSON(vars.TILEWATCH_DEVICES) }}
    concurrency: tilewatch-nightly-${{ matrix.device }}
    permissions:
      contents: write
    uses: ./.github/workflows/nightly-device.yml
    with:
      device: ${{ matrix.device }}
    secrets:
      TILEWATCH_WEBHOOK: ${{ secrets.TILEWATCH_WEBHOOK }}
