# Do 1,023 senders to one receiver drain at the rate of its link? Scaled down: nothing.
#
# Each sends 100 kB. Their windows must fall far below one packet, or trimmed headers fill the link:
# try --set transport.min_window=100%.
format: 1
fabric:
  gpus: 1024
  planes: 1
workload:
  step:
    - {op: flows, file: huge-incast.cm}
