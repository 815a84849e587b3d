# Does every flow get its full rate when two racks send to the other two, host to host? Scaled down:
# each flow is 500 MB.
#
# From the appendix of arXiv:2605.04333, on cluster D. It also has --set transport.qps_per_peer=8.
format: 1
fabric:
  switch: tomahawk-5
  gpus: 16
  planes: 1             # one of Thor Ultra's 400Gb/s ports
  link_rate: 400Gb/s
  gpus_per_t0: 4
  t1_per_plane: 4
workload:
  step:
    - op: flows
      list:
        - {from: 0, to: 8, size: 500MB}
        - {from: 1, to: 9, size: 500MB}
        - {from: 2, to: 10, size: 500MB}
        - {from: 3, to: 11, size: 500MB}
        - {from: 4, to: 12, size: 500MB}
        - {from: 5, to: 13, size: 500MB}
        - {from: 6, to: 14, size: 500MB}
        - {from: 7, to: 15, size: 500MB}
