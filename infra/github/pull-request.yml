# Copy this file to .github/workflows/ in a repository that has pull-request.toml. The runner needs
# a GPU, and `farm` on its PATH. It needs no cluster.
#
# A pull request runs its own code on the runner. A fork can also edit this file, so in a public
# repository, require approval for every workflow run of an outside contributor.
name: Check the kernels

"on": pull_request

permissions:
  contents: read

concurrency:
  group: gemm-farm-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 60
    env:
      # The checkout is cleaned for each run, so this store has only one run.
      FARM_STORE: ${{ github.workspace }}/.farm-results
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false

      - name: Run the job
        # HEAD is the pull request merged into its target, so its first parent is that target.
        run: |
          git branch --force main HEAD^1
          farm submit pull-request.toml

      - name: Write the summary
        if: ${{ !cancelled() }}
        # The step above has given the verdict.
        run: |
          farm compare latest,environment=main latest,environment=pr --format markdown \
            >> "$GITHUB_STEP_SUMMARY" 2>&1 || true
          farm dashboard --out dashboard

      - name: Publish the dashboard
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: dashboard
          path: dashboard/
