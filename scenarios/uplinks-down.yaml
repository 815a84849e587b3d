# What does a flow lose when 20 T0-T1 links go down in turn? Scaled down: cluster B is cut to 32
# NICs, and a link fails every 2 ms rather than every second.
#
# Figure 9c of arXiv:2605.04333. Every one of the links is on the flow's paths.
format: 1
fabric:
  nic: connectx-8       # 8 x 100Gb/s
  switch: spectrum-5
  gpus: 32
  gpus_per_t0: 16
  t1_per_plane: 16
workload:
  duration: 44ms
  step:
    - op: flows
      list:
        - {from: 0, to: 16, size: 50MB}
faults:
  - kind: down
    target:
      - p0-t0-0/p0-t1-0
      - p1-t0-0/p1-t1-0
      - p2-t0-0/p2-t1-0
      - p3-t0-0/p3-t1-0
      - p4-t0-0/p4-t1-0
      - p5-t0-0/p5-t1-0
      - p6-t0-0/p6-t1-0
      - p7-t0-0/p7-t1-0
      - p0-t0-0/p0-t1-1
      - p1-t0-0/p1-t1-1
      - p2-t0-0/p2-t1-1
      - p3-t0-0/p3-t1-1
      - p4-t0-0/p4-t1-1
      - p5-t0-0/p5-t1-1
      - p6-t0-0/p6-t1-1
      - p7-t0-0/p7-t1-1
      - p0-t0-0/p0-t1-2
      - p1-t0-0/p1-t1-2
      - p2-t0-0/p2-t1-2
      - p3-t0-0/p3-t1-2
    at: 4ms
    stagger: 2ms
