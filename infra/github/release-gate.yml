# Copy to .github/workflows/ of a repository that has release.toml and release-policy.toml.
# The runner is a node of the Ray cluster, with the cluster's `farm` on its PATH. A job file runs
# code on every node, so never let a pull request from a fork start this.
name: Release gate

"on":
  workflow_dispatch:
  push:
    branches: [main]
    paths: [release.toml, release-policy.toml]

permissions:
  contents: read
  checks: write

concurrency: gemm-farm-release

jobs:
  gate:
    runs-on: [self-hosted, linux]
    timeout-minutes: 240
    env:
      FARM_STORE: ${{ vars.FARM_STORE }}
      RAY_AUTH_TOKEN: ${{ secrets.RAY_AUTH_TOKEN }}
      # The gate judges this very run, and so cannot pass on an earlier one.
      RUN: ci=${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v5

      - name: Run the job
        # A regression (1) or a gap (3) is for the policy to judge.
        run: |
          farm submit release.toml --address auto --label "$RUN" && code=0 || code=$?
          [ "$code" -eq 0 ] || [ "$code" -eq 1 ] || [ "$code" -eq 3 ]

      - name: Judge it
        run: |
          sides=(--baseline "$RUN,environment=current" --candidate "$RUN,environment=candidate")
          gate() { farm qualify release-policy.toml "${sides[@]}" --format "$1"; }
          gate markdown >> "$GITHUB_STEP_SUMMARY" || true
          gate junit > gate.xml

      - name: Write the dashboard
        if: ${{ !cancelled() }}
        run: farm dashboard "$RUN" --out dashboard

      - name: Publish the JUnit report
        if: ${{ !cancelled() }}
        uses: mikepenz/action-junit-report@v6
        with:
          report_paths: gate.xml

      - name: Publish the dashboard
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: release-gate
          path: |
            gate.xml
            dashboard/
