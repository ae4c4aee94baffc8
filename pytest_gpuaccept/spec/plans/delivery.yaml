description: Full, then the burn-in, in a fleet the soak of the fabric, and the counters again.
extends: full
checks: [inventory, software, health, cables, stream, latency, host, pcie, gpu, p2p, matmul, disk, hpl, nccl, rdma, toolchain,
         dcgm, burn_in]
burn_in: 1 h
soak: true
