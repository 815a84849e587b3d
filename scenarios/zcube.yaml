# How short are the paths of a ZCube? Scaled down: nothing, since they are only counted.
#
# Section 5 of "From ATOP to ZCube", SIGCOMM 2025. `twin check` gives the average path. A run shows
# what detours are for: try it with --set fabric.detours=0%.
format: 1
fabric:
  kind: zcube
  n: 32
  k: 2
workload:
  step:
    - {op: permutation, size: 1MB}
