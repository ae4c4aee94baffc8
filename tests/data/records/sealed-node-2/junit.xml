<?xml version='1.0' encoding='utf-8'?>
<testsuites name="gpuaccept SIMULATED" tests="2" failures="1" errors="0" time="1.077">
  <testsuite name="gpuaccept simulated-node SIMULATED" hostname="simulated-node" timestamp="2026-12-31T13:23:03Z" skipped="0" tests="2" failures="1" errors="0" time="1.077">
    <properties>
      <property name="verdict" value="rejected" />
      <property name="summary" value="REJECTED (SIMULATED): simulated-node, plan copies, SKU contract. Cause: hardware." />
      <property name="causes" value="hardware" />
      <property name="simulated" value="true" />
      <property name="imported" value="false" />
      <property name="hostname" value="simulated-node" />
      <property name="plan" value="copies" />
      <property name="sku" value="contract" />
      <property name="sku.sha256" value="d0716bcd41ba3543c4fc131a6b5cf28d672228889432e1cbc610452b8c81b6a5" />
      <property name="version" value="0.2.0" />
      <property name="software.os" value="Simulated Linux" />
      <property name="software.kernel" value="6.8.0-simulated" />
      <property name="software.driver" value="580.105.08" />
      <property name="software.driver cuda" value="13.0" />
      <property name="software.ofed" value="24.10-1.1.4.0" />
      <property name="software.rdma-core" value="50.0" />
      <property name="software.torch" value="2.9.1+cu128" />
      <property name="software.cuda" value="12.8" />
      <property name="software.nccl" value="2.27.5" />
      <property name="gpu0.state" value="present" />
      <property name="gpu0.product" value="NVIDIA A100 80GB PCIe" />
      <property name="gpu0.pci_address" value="0000:10:00.0" />
      <property name="gpu0.uuid" value="GPU-baf11c3e-42ca-5c72-9d9e-6d32184f28ba" />
      <property name="gpu0.serial" value="SIM0000000000" />
      <property name="gpu0.vbios" value="92.00.45.00.03" />
      <property name="gpu0.device_id" value="20b5" />
      <property name="gpu0.memory_bytes" value="85899345920" />
      <property name="gpu0.numa_node" value="0" />
      <property name="gpu0.slot" value="1" />
      <property name="pcie.host_to_device[gpu0].pcie.h2d.value" value="13.060002603997805" />
      <property name="pcie.host_to_device[gpu0].pcie.h2d.unit" value="GB/s" />
      <property name="pcie.host_to_device[gpu0].pcie.h2d.min" value="20.0" />
      <property name="gpu.memory_bandwidth[gpu0].gpu.memory.triad.value" value="1499.1593827501104" />
      <property name="gpu.memory_bandwidth[gpu0].gpu.memory.triad.unit" value="GB/s" />
      <property name="gpu.memory_bandwidth[gpu0].gpu.memory.triad.min" value="1266.5" />
      <property name="gpu.memory_bandwidth[gpu0].gpu.memory.triad.warn" value="1415.5" />
    </properties>
    <testcase classname="simulated-node" name="pcie.host_to_device[gpu0]" time="0.022">
      <failure message="SIMULATED simulated-node gpu0 (0000:10:00.0, GPU-baf11c3e-42ca-5c72-9d9e-6d32184f28ba, serial SIM0000000000): pcie.h2d 13.06 GB/s, needs &gt;= 20 GB/s (contract.yaml:4; contract)." type="hardware">SIMULATED simulated-node gpu0 (0000:10:00.0, GPU-baf11c3e-42ca-5c72-9d9e-6d32184f28ba, serial SIM0000000000): pcie.h2d 13.06 GB/s, needs &gt;= 20 GB/s (contract.yaml:4; contract).
pcie.h2d: 13.06 GB/s; fails below 20
Cause: hardware. Next: Check the link's width and generation, then have the GPU reseated. This is a VM: leave repairs to its provider, and redeploy it to get another host.</failure>
    </testcase>
    <testcase classname="simulated-node" name="gpu.memory_bandwidth[gpu0]" time="0.007">
      <system-out>PASSED: SIMULATED simulated-node gpu0 (0000:10:00.0, GPU-baf11c3e-42ca-5c72-9d9e-6d32184f28ba, serial SIM0000000000): gpu.memory.triad 1499 GB/s.
gpu.memory.triad: 1499 GB/s; fails below 1266, warns below 1416</system-out>
    </testcase>
    <system-out>REJECTED (SIMULATED): simulated-node, plan copies, SKU contract. Cause: hardware.
The SKU has limits that were not measured: fabric.allreduce.busbw (contract.yaml:5; `gpuaccept fleet run` measures it).
2 measurements: 2 judged, 0 without a limit.
Not declared, so not judged: NVMe count.</system-out>
  </testsuite>
</testsuites>