# How long does a job outlive a NIC that loses all its ports at once?
#
# One transceiver carries all eight, so there is no plane left to move to. A QP runs out of retries,
# the job fails, and the command exits with code 1. With --set faults.0.for=100ms the job survives.
format: 1
names:
  transceiver-5: nic5/p*
fabric:
  gpus: 16
workload:
  steps: 20
  step:
    - {op: compute, time: 200us}
    - {op: all_reduce, size: 2MB}
faults:
  - {kind: down, target: transceiver-5, at: 2ms}
