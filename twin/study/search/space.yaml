# What `twin search` tries, unless --space names another file. A list is a choice.
fabrics:
  - kind: multiplane
    planes: [1, 2, 4, 8]
    oversubscription: [1, 1.5, 2, 3]
    gpus_per_t0: [null, 32, 64, 128, 192, 256, 384, 512, 768]   # the radix split
  - kind: clos3
    planes: [1, 2, 4]
    oversubscription: [1, 2, 3]
  - kind: clos4
    planes: 1
    oversubscription: [1, 2]
  - kind: rail
    planes: [1, 2, 4, 8]
    oversubscription: [1, 2, 3]
  - kind: zcube
    k: [2, 3, 4]                    # n follows, since there are n^k GPUs
    detours: [null, 25%, 75%]       # only MRC takes any but null
transports:
  - kind: mrc
    evs: [48, 120, 240]
    timeout: [6, 8, 10]
    tail_probe_after: [0.5x, 1x, 2x]
    loss_margin: [0.5x, 1x, 2x]
    fabric.queue: [0.5x, 1x, 2x]
    fabric.ecn_min: [0.5x, 1x, 2x]
  - kind: uet
    path_choice: [oblivious, bitmap, reps]
    timeout: [6, 8, 10]
    fabric.queue: [0.5x, 1x, 2x]
    fabric.ecn_min: [0.5x, 1x, 2x]
  - kind: roce
    qps_per_peer: [1, 4, 8]
    ib_timeout: [14, 17, 20]
    fabric.ecn_min: [0.5x, 1x, 2x]
  - kind: infiniband
    routing: [adaptive, static]
    ib_timeout: [14, 17, 20]
