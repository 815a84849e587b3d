# Does a search find the designs that trying them all would? Scaled down: 8 GPUs, and a space of 12
# designs.
format: 1
name: small-search
fabric:
  gpus: 8
workload:
  step:
    - {op: compute, time: 50us}
    - {op: all_to_all, size: 1MB}
