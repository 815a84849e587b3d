# Do collectives give the right bytes through a reboot, flaps, loss and trimming?
#
# Packets carry their data, and every result is compared with NumPy's. The short queues make the
# switches trim.
format: 1
payload: true
fabric:
  gpus: 16
  queue: 20kB
workload:
  steps: 10
  step:
    - {op: moe, tokens: 128, hidden: 2048, experts: 16, top_k: 2, skew: 3}
    - {op: all_reduce, size: 1MB}
faults:
  - {kind: reboot, target: p0-t1-3, at: 200us, silent_for: 200us, for: 1ms}
  - {kind: flap, target: p2-t0-1/p2-t1-5, at: 500us, for: 200us, every: 500us, times: 4}
  - {kind: loss, target: nic7/p4, rate: 2%, at: 1ms, for: 2ms}
