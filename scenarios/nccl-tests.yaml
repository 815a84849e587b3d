# How long does NCCL take over one collective, as nccl-tests times it? Scaled down: nothing.
#
# `twin check nccl-tests` says which algorithm and protocol the tuner chose. Try
# --set workload.step.0.size=1MiB, --set workload.step.0.algorithm=ring and --set fabric.gpus=32.
format: 1
fidelity: hybrid
fabric:
  system: hgx-h100
  gpus: 8
workload:
  steps: 2
  step:
    - {op: all_reduce, size: 1GiB}
