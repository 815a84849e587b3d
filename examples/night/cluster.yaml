# A made-up cluster and its job, for docs/tutorial.md.
name: night
fidelity: hybrid
fabric:
  gpus: 32
  planes: 2
  link_rate: 400Gb/s
  gpus_per_t0: 8
  t1_per_plane: 8
workload:
  steps: 10
  step:
    - {op: compute, time: 3s, jitter: 1%}
    - {op: all_reduce, size: 32GB}
names:
  pl0-spine1: p0-t1-0
  pl0-spine2: p0-t1-1
  pl0-spine3: p0-t1-2
  pl0-spine4: p0-t1-3
