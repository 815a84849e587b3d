# How often things fail, for `twin goodput`. Give a file like this one as --rates FILE.
# The figures are from secondary copies of the sources. An element is a gpu, host, nic, nic_link,
# switch_link, t0 or upper_switch, and the first three, without `lasts`, wait for a spare.
host:                       # Llama 3 (arXiv:2407.21783, table 5): 377 interruptions of 16,384 GPUs
  element: gpu              # in 54 days, not of the network or a NIC. Assumed: each is a dead GPU.
  mtbf_hours: 56300
nic:                        # Llama 3: 7 in the same time
  element: nic
  mtbf_hours: 3030000
nic-link:                   # Alibaba HPN (SIGCOMM 2024): 0.057% a month
  element: nic_link
  mtbf_hours: 1280000
  lasts: 47h                # InfiniteHBD: the median for a link that is down
switch-link:                # Huawei: 0.4% of optics a year, and a link has two
  element: switch_link
  mtbf_hours: 1100000
  lasts: 47h                # assumed
switch-link-flap:           # the MRC paper, figure 5, as read off by others: up to 12 a minute,
  element: switch_link      # on an assumed 200,000 links
  mtbf_hours: 278
  lasts: 5s                 # assumed
t0:                         # Alibaba HPN: 0.051% a month
  element: t0
  mtbf_hours: 1430000
  lasts: 6min               # Azure: half of all switch failures are shorter
upper-switch:               # Azure (Singh et al., CCR 2021): 2% in three months
  element: upper_switch
  mtbf_hours: 110000
  lasts: 6min
