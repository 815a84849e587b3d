# What do a spine reboot, link flaps and a lost NIC port do to the tail of the step time?
# The faults are shortened to milliseconds so that every packet can be simulated in about a
# minute. A real reboot takes minutes, and a real flap seconds. The NIC's firmware is sped up with
# them, a thousand times: with --set transport.remap_time=100ms the lost port costs seconds.
format: 1
name: t1-reboot
fabric:
  gpus: 64
  planes: 8
  link_rate: 100Gb/s
  gpus_per_t0: 16
  t1_per_plane: 16
transport:
  remap_time: 100us     # for each of a NIC's QPs
workload:
  steps: 200
  step:
    - {op: compute, time: 500us, jitter: 2%}
    - {op: moe, tokens: 128, hidden: 4096, experts: 64, top_k: 2, skew: 1.5}
    - {op: all_reduce, size: 2MB, algorithm: ring}
faults:
  - {kind: reboot, target: p0-t1-3, at: 20ms, silent_for: 5ms, for: 50ms}
  - {kind: flap, target: [p2-t0-1/p2-t1-5, p6-t0-3/p6-t1-9], at: 100ms, for: 2ms, every: 7ms, times: 6}
  - {kind: down, target: nic7/p2, at: 180ms, for: 40ms}
