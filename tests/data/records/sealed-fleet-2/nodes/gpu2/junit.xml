<?xml version='1.0' encoding='utf-8'?>
<testsuites name="gpuaccept SIMULATED" tests="3" failures="1" errors="0" time="0.611">
  <testsuite name="gpuaccept gpu2 SIMULATED" hostname="gpu2" timestamp="2026-12-31T13:23:07Z" skipped="0" tests="3" failures="1" errors="0" time="0.611">
    <properties>
      <property name="verdict" value="rejected" />
      <property name="summary" value="REJECTED (SIMULATED): gpu2, plan copies, SKU contract. Cause: hardware." />
      <property name="causes" value="hardware" />
      <property name="simulated" value="true" />
      <property name="imported" value="false" />
      <property name="hostname" value="gpu2" />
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
      <property name="gpu0.uuid" value="GPU-bbd25b5d-a38e-55fc-a4e9-4fc7ca71bf53" />
      <property name="gpu0.serial" value="SIM1920127827" />
      <property name="gpu0.vbios" value="92.00.45.00.03" />
      <property name="gpu0.device_id" value="20b5" />
      <property name="gpu0.memory_bytes" value="85899345920" />
      <property name="gpu0.numa_node" value="0" />
      <property name="gpu0.slot" value="1" />
      <property name="fabric.allreduce[node].fabric.allreduce.busbw.value" value="0.9847763154647937" />
      <property name="fabric.allreduce[node].fabric.allreduce.busbw.unit" value="GB/s" />
      <property name="fabric.allreduce[node].fabric.allreduce.busbw.min" value="1.5" />
      <property name="pcie.host_to_device[gpu0].pcie.h2d.value" value="26.420778406725102" />
      <property name="pcie.host_to_device[gpu0].pcie.h2d.unit" value="GB/s" />
      <property name="pcie.host_to_device[gpu0].pcie.h2d.min" value="20.0" />
      <property name="gpu.memory_bandwidth[gpu0].gpu.memory.triad.value" value="1485.0585755874288" />
      <property name="gpu.memory_bandwidth[gpu0].gpu.memory.triad.unit" value="GB/s" />
      <property name="gpu.memory_bandwidth[gpu0].gpu.memory.triad.min" value="1266.5" />
      <property name="gpu.memory_bandwidth[gpu0].gpu.memory.triad.warn" value="1415.5" />
    </properties>
    <testcase classname="gpu2" name="fabric.allreduce[node]" time="0.000">
      <failure message="SIMULATED gpu2 node: It fails with gpu[1,3], which pass with other nodes. fabric.allreduce.busbw 0.9848 GB/s, needs &gt;= 1.5 GB/s (resolved-sku.yaml:14; contract)." type="hardware">SIMULATED gpu2 node: It fails with gpu[1,3], which pass with other nodes. fabric.allreduce.busbw 0.9848 GB/s, needs &gt;= 1.5 GB/s (resolved-sku.yaml:14; contract).
fabric.allreduce.busbw: 0.9848 GB/s; fails below 1.5
Cause: hardware. Next: Read its ports' counters (`ibstat`, `mlxlink`), and have its cables and switch ports examined.</failure>
    </testcase>
    <testcase classname="gpu2" name="pcie.host_to_device[gpu0]" time="0.017">
      <system-out>PASSED: SIMULATED gpu2 gpu0 (0000:10:00.0, GPU-bbd25b5d-a38e-55fc-a4e9-4fc7ca71bf53, serial SIM1920127827): pcie.h2d 26.42 GB/s.
pcie.h2d: 26.42 GB/s; fails below 20</system-out>
    </testcase>
    <testcase classname="gpu2" name="gpu.memory_bandwidth[gpu0]" time="0.006">
      <system-out>PASSED: SIMULATED gpu2 gpu0 (0000:10:00.0, GPU-bbd25b5d-a38e-55fc-a4e9-4fc7ca71bf53, serial SIM1920127827): gpu.memory.triad 1485 GB/s.
gpu.memory.triad: 1485 GB/s; fails below 1266, warns below 1416</system-out>
    </testcase>
    <system-out>REJECTED (SIMULATED): gpu2, plan copies, SKU contract. Cause: hardware.
3 measurements: 3 judged, 0 without a limit.
Not declared, so not judged: NVMe count.</system-out>
  </testsuite>
</testsuites>