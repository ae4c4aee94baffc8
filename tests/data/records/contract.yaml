name: contract
extends: azure-nc24ads-a100-v4
limits:
  pcie.h2d: {min: 20 GB/s, source: contract}
  fabric.allreduce.busbw: {min: 1.5 GB/s, source: contract}
