# Does a training job notice T0-T1 links that flap all the time? Scaled down: cluster A is cut to 64
# GPUs and a step to about 3 ms, with a 1 ms flap in about every step.
#
# Figure 5 of arXiv:2605.04333, which shows up to about 12 flaps a minute. The job is made up, since
# the paper's is not published.
format: 1
fabric:
  nic: connectx-8
  planes: 4             # 4 x 200Gb/s
  switch: spectrum-4
  gpus: 64
workload:
  steps: 30
  step:
    - {op: compute, time: 2.5ms}
    - {op: all_to_all, size: 8MB}
    - {op: all_reduce, size: 2MB}
faults:
  - {kind: down, target: p*-t0-*/p*-t1-*, at: 0, for: 1ms, per_minute: 20000}
