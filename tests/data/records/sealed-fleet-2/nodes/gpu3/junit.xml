<?xml version='1.0' encoding='utf-8'?>
<testsuites name="gpuaccept SIMULATED" tests="2" failures="0" errors="0" time="0.784">
  <testsuite name="gpuaccept gpu3 SIMULATED" hostname="gpu3" timestamp="2026-12-31T13:23:09Z" skipped="0" tests="2" failures="0" errors="0" time="0.784">
    <properties>
      <property name="verdict" value="accepted" />
      <property name="summary" value="ACCEPTED (SIMULATED): gpu3, plan copies, SKU contract." />
      <property name="causes" value="" />
      <property name="simulated" value="true" />
      <property name="imported" value="false" />
      <property name="hostname" value="gpu3" />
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
      <property name="gpu0.uuid" value="GPU-f28840e9-2290-531c-aa52-0170f72f5df1" />
      <property name="gpu0.serial" value="SIM9893545457" />
      <property name="gpu0.vbios" value="92.00.45.00.03" />
      <property name="gpu0.device_id" value="20b5" />
      <property name="gpu0.memory_bytes" value="85899345920" />
      <property name="gpu0.numa_node" value="0" />
      <property name="gpu0.slot" value="1" />
      <property name="pcie.host_to_device[gpu0].pcie.h2d.value" value="26.303961992007956" />
      <property name="pcie.host_to_device[gpu0].pcie.h2d.unit" value="GB/s" />
      <property name="pcie.host_to_device[gpu0].pcie.h2d.min" value="20.0" />
      <property name="gpu.memory_bandwidth[gpu0].gpu.memory.triad.value" value="1490.5615557458182" />
      <property name="gpu.memory_bandwidth[gpu0].gpu.memory.triad.unit" value="GB/s" />
      <property name="gpu.memory_bandwidth[gpu0].gpu.memory.triad.min" value="1266.5" />
      <property name="gpu.memory_bandwidth[gpu0].gpu.memory.triad.warn" value="1415.5" />
    </properties>
    <testcase classname="gpu3" name="pcie.host_to_device[gpu0]" time="0.020">
      <system-out>PASSED: SIMULATED gpu3 gpu0 (0000:10:00.0, GPU-f28840e9-2290-531c-aa52-0170f72f5df1, serial SIM9893545457): pcie.h2d 26.3 GB/s.
pcie.h2d: 26.3 GB/s; fails below 20</system-out>
    </testcase>
    <testcase classname="gpu3" name="gpu.memory_bandwidth[gpu0]" time="0.007">
      <system-out>PASSED: SIMULATED gpu3 gpu0 (0000:10:00.0, GPU-f28840e9-2290-531c-aa52-0170f72f5df1, serial SIM9893545457): gpu.memory.triad 1491 GB/s.
gpu.memory.triad: 1491 GB/s; fails below 1266, warns below 1416</system-out>
    </testcase>
    <system-out>ACCEPTED (SIMULATED): gpu3, plan copies, SKU contract.
2 measurements: 2 judged, 0 without a limit.
Not declared, so not judged: NVMe count.</system-out>
  </testsuite>
</testsuites>