source: Azure's size tables and azhpc-images topology files; Azure azurehpc-health-checks
recognise: {platform: azure, cpu: 7V13}
gpus: {model: a100-pcie-80gb, count: 1, pcie_generation: '4', pcie_width: '16', nvlinks: '0', ecc: 'true'}
cpu: {count: '24', sockets: '1', model: 7V13}
memory: {total: 221450 MiB, tolerance: 10%}
numa: {count: '1'}
nics: {count: '0'}
software: {driver: '>=470'}
limits:
  stream.triad: {warn: 61 GB/s, min: 51 GB/s, source: '60% and 50% of 4 channels at 3200 MT/s, half a socket'}
  memory.latency: {warn: 250 ns, unsourced: 'true', source: twice a usual server's}
  pcie.h2d: {min: 20 GB/s, source: contract}
  pcie.d2h: {reference: 25 GB/s, source: 'NVIDIA nvbandwidth, usual for Gen4 x16'}
  fabric.allreduce.busbw: {min: 1.5 GB/s, source: contract}
name: contract
