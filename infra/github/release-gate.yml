# Copy this file to .github/workflows/ in a repository that has release.toml and
# release-policy.toml. The runner must be a node of the Ray cluster, run as the same user as Ray,
# and have the cluster's `farm` on its PATH. A job file can run code on every node, so never let a
# pull request from a fork start this workflow.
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
      # The gate selects this run by its label, so it cannot pass because of an earlier run.
      RUN: ci=${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v5

      - name: Run the job
        # Exit codes 1 (regression) and 3 (incomplete) are accepted here. The policy decides next.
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
