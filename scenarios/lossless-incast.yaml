# Do PFC and credits carry a 15-to-1 incast without dropping a packet? Scaled down: 16 GPUs, and
# flows of 20 MB.
#
# Nothing but the pauses slows the senders. Try --set transport.pfc=false, and --set
# 'transport={kind: infiniband}'.
format: 1
fabric:
  gpus: 16
  planes: 1
  link_rate: 400Gb/s
  gpus_per_t0: 4
  t1_per_plane: 4
transport:
  kind: roce
  congestion_control: none
workload:
  step:
    - op: flows
      list:
        - {from: 1, to: 0, size: 20MB}
        - {from: 2, to: 0, size: 20MB}
        - {from: 3, to: 0, size: 20MB}
        - {from: 4, to: 0, size: 20MB}
        - {from: 5, to: 0, size: 20MB}
        - {from: 6, to: 0, size: 20MB}
        - {from: 7, to: 0, size: 20MB}
        - {from: 8, to: 0, size: 20MB}
        - {from: 9, to: 0, size: 20MB}
        - {from: 10, to: 0, size: 20MB}
        - {from: 11, to: 0, size: 20MB}
        - {from: 12, to: 0, size: 20MB}
        - {from: 13, to: 0, size: 20MB}
        - {from: 14, to: 0, size: 20MB}
        - {from: 15, to: 0, size: 20MB}
