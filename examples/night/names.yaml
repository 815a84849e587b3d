# Where the made-up devices of switches.log sit in the twin's fabric.
"pl{p}-leaf{n}": p{p}-t0-{n-1}
"pl{p}-spine{n}": p{p}-t1-{n-1}
"pl{p}-leaf{n}:Ethernet{k}": nic{8*(n-1) + k-1}/p{p}
"pl{p}-leaf{n}:Ethernet49/{s}": p{p}-t0-{n-1}/p{p}-t1-{s-1}
