# The gate fails the job on a bad GPU, and shows why on the run's summary page.
name: gpu-tests
on: push
jobs:
  test:
    runs-on: [self-hosted, linux]
    timeout-minutes: 60
    steps:
      - uses: OWNER/gpudoctor/.github/actions/gate@main  # your copy of this repository
        id: gate
        with:
          count: 1
          wait: 10m
      - uses: actions/checkout@v4
      - name: Test on that GPU
        run: python3 -m pytest
        env:
          CUDA_VISIBLE_DEVICES: ${{ steps.gate.outputs.gpus }}
