name: gpudoctor gate
description: Fail the job at once on a bad GPU, and say why. For self-hosted Linux runners.
inputs:
  count:
    description: Pick this many working, free GPUs. Without it, all GPUs are checked.
  wait:
    description: Wait this long for other jobs to end, as in 10m.
  level:
    description: passive, quick, full or stress. The default is quick.
  min-free:
    description: Each GPU needs this much free memory, as in 20G.
  expect-gpus:
    description: Fail with fewer GPUs than this.
  require-idle:
    description: If true, fail where a GPU has a job on it.
  strict:
    description: If true, fail on warnings and on untested GPUs too.
  lenient:
    description: If true, fail only on a confirmed error.
  ignore:
    description: Fault ids to keep out of the verdict, with commas between them.
  policy:
    description: A policy file. The default is the machine's own.
  timeout:
    description: The time that one check may take.
  python:
    description: The Python, from 3.10 on, for gpudoctor's own environment.
    default: python3
outputs:
  verdict:
    description: healthy, untested, degraded, unhealthy or unknown.
    value: ${{ steps.gate.outputs.verdict }}
  gpus:
    description: With count, the picked GPUs, for CUDA_VISIBLE_DEVICES.
    value: ${{ steps.gate.outputs.gpus }}
runs:
  using: composite
  steps:
    # -I keeps the job's PYTHONPATH and working directory out.
    - name: Install gpudoctor
      shell: bash
      env:
        GATE_PYTHON: ${{ inputs.python }}
      run: |
        "$GATE_PYTHON" -I -m venv --clear "$RUNNER_TEMP/gpudoctor"
        "$RUNNER_TEMP/gpudoctor/bin/python" -I -m pip install --quiet "$GITHUB_ACTION_PATH/../../.."
    - name: Check the GPUs
      id: gate
      shell: bash
      env:
        GATE_COUNT: ${{ inputs.count }}
        GATE_WAIT: ${{ inputs.wait }}
        GATE_LEVEL: ${{ inputs.level }}
        GATE_MIN_FREE: ${{ inputs.min-free }}
        GATE_EXPECT_GPUS: ${{ inputs.expect-gpus }}
        GATE_REQUIRE_IDLE: ${{ inputs.require-idle }}
        GATE_STRICT: ${{ inputs.strict }}
        GATE_LENIENT: ${{ inputs.lenient }}
        GATE_IGNORE: ${{ inputs.ignore }}
        GATE_POLICY: ${{ inputs.policy }}
        GATE_TIMEOUT: ${{ inputs.timeout }}
      run: |
        "$RUNNER_TEMP/gpudoctor/bin/python" -I -m gpudoctor.hooks.github
