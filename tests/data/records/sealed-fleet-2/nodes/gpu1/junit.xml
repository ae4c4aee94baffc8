<?xml version='1.0' encoding='utf-8'?>
<testsuites name="gpuaccept SIMULATED" tests="2" failures="0" errors="0" time="0.862">
  <testsuite name="gpuaccept gpu1 SIMULATED" hostname="gpu1" timestamp="2026-12-31T13:23:08Z" skipped="0" tests="2" failures="0" errors="0" time="0.862">
    <properties>
      <property name="verdict" value="accepted" />
      <property name="summary" value="ACCEPTED (SIMULATED): gpu1, plan copies, SKU contract." />
      <property name="causes" value="" />
      <property name="simulated" value="true" />
      <property name="imported" value="false" />
      <property name="hostname" value="gpu1" />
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
      <property name="gpu0.uuid" value="GPU-d57590f9-1cc3-5f46-85e2-10ffd67be037" />
      <property name="gpu0.serial" value="SIM8968625207" />
      <property name="gpu0.vbios" value="92.00.45.00.03" />
      <property name="gpu0.device_id" value="20b5" />
      <property name="gpu0.memory_bytes" value="85899345920" />
      <property name="gpu0.numa_node" value="0" />
      <property name="gpu0.slot" value="1" />
      <property name="pcie.host_to_device[gpu0].pcie.h2d.value" value="26.129426750738496" />
      <property name="pcie.host_to_device[gpu0].pcie.h2d.unit" value="GB/s" />
      <property name="pcie.host_to_device[gpu0].pcie.h2d.min" value="20.0" />
      <property name="gpu.memory_bandwidth[gpu0].gpu.memory.triad.value" value="1492.4376774510297" />
      <property name="gpu.memory_bandwidth[gpu0].gpu.memory.triad.unit" value="GB/s" />
      <property name="gpu.memory_bandwidth[gpu0].gpu.memory.triad.min" value="1266.5" />
      <property name="gpu.memory_bandwidth[gpu0].gpu.memory.triad.warn" value="1415.5" />
    </properties>
    <testcase classname="gpu1" name="pcie.host_to_device[gpu0]" time="0.025">
      <system-out>PASSED: SIMULATED gpu1 gpu0 (0000:10:00.0, GPU-d57590f9-1cc3-5f46-85e2-10ffd67be037, serial SIM8968625207): pcie.h2d 26.13 GB/s.
pcie.h2d: 26.13 GB/s; fails below 20</system-out>
    </testcase>
    <testcase classname="gpu1" name="gpu.memory_bandwidth[gpu0]" time="0.009">
      <system-out>PASSED: SIMULATED gpu1 gpu0 (0000:10:00.0, GPU-d57590f9-1cc3-5f46-85e2-10ffd67be037, serial SIM8968625207): gpu.memory.triad 1492 GB/s.
gpu.memory.triad: 1492 GB/s; fails below 1266, warns below 1416</system-out>
    </testcase>
    <system-out>ACCEPTED (SIMULATED): gpu1, plan copies, SKU contract.
2 measurements: 2 judged, 0 without a limit.
Not declared, so not judged: NVMe count.</system-out>
  </testsuite>
</testsuites>