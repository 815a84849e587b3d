# What happens to a lossless fabric whose routes form a ring? Scaled down: nine switches with one NIC
# each, and queues of 100 kB.
#
# Each NIC sends to the fourth from it, so every port comes to wait for the next, and the job fails.
# Try --set 'transport={kind: infiniband, routing: static}', and --set 'transport={kind: mrc}'.
format: 1
fabric:
  file: ring-deadlock.csv
  queue: 100kB
transport:
  kind: roce
  congestion_control: none
workload:
  step:
    - op: flows
      list:
        - {from: 0, to: 4, size: 5MB}
        - {from: 1, to: 5, size: 5MB}
        - {from: 2, to: 6, size: 5MB}
        - {from: 3, to: 7, size: 5MB}
        - {from: 4, to: 8, size: 5MB}
        - {from: 5, to: 0, size: 5MB}
        - {from: 6, to: 1, size: 5MB}
        - {from: 7, to: 2, size: 5MB}
        - {from: 8, to: 3, size: 5MB}
