<?xml version='1.0' encoding='utf-8'?>
<testsuites name="gpuaccept fleet SIMULATED" tests="11" failures="1" errors="0" time="0">
 <testsuite name="gpuaccept fleet SIMULATED" timestamp="2026-12-31T13:23:10Z" tests="2" failures="0" errors="0" time="0">
  <testcase classname="fleet" name="fleet fabric.scale[2]" time="0" />
  <testcase classname="fleet" name="fleet verdict" time="0" />
  <system-out>REJECTED (SIMULATED): 3 nodes: 1 rejected, 2 accepted.</system-out>
 </testsuite>
 <testsuite name="gpuaccept gpu1 SIMULATED" hostname="gpu1" tests="3" failures="0" errors="0" time="0">
  <properties>
   <property name="verdict" value="accepted" />
   <property name="plan" value="copies" />
   <property name="sku" value="contract" />
  </properties>
  <testcase classname="gpu1" name="gpu1 pcie" time="0">
   <system-out>1 check passed.</system-out>
  </testcase>
  <testcase classname="gpu1" name="gpu1 gpu" time="0">
   <system-out>1 check passed.</system-out>
  </testcase>
  <testcase classname="gpu1" name="gpu1 fabric" time="0">
   <system-out>1 check passed.</system-out>
  </testcase>
 </testsuite>
 <testsuite name="gpuaccept gpu2 SIMULATED" hostname="gpu2" tests="3" failures="1" errors="0" time="0">
  <properties>
   <property name="verdict" value="rejected" />
   <property name="plan" value="copies" />
   <property name="sku" value="contract" />
  </properties>
  <testcase classname="gpu2" name="gpu2 fabric.allreduce[node]" time="0">
   <failure message="SIMULATED gpu2 node: It fails with gpu[1,3], which pass with other nodes. fabric.allreduce.busbw 0.9848 GB/s, needs &gt;= 1.5 GB/s (resolved-sku.yaml:14; contract)." type="hardware">SIMULATED gpu2 node: It fails with gpu[1,3], which pass with other nodes. fabric.allreduce.busbw 0.9848 GB/s, needs &gt;= 1.5 GB/s (resolved-sku.yaml:14; contract).
Cause: hardware. Next: Read its ports' counters (`ibstat`, `mlxlink`), and have its cables and switch ports examined.</failure>
  </testcase>
  <testcase classname="gpu2" name="gpu2 pcie" time="0">
   <system-out>1 check passed.</system-out>
  </testcase>
  <testcase classname="gpu2" name="gpu2 gpu" time="0">
   <system-out>1 check passed.</system-out>
  </testcase>
 </testsuite>
 <testsuite name="gpuaccept gpu3 SIMULATED" hostname="gpu3" tests="3" failures="0" errors="0" time="0">
  <properties>
   <property name="verdict" value="accepted" />
   <property name="plan" value="copies" />
   <property name="sku" value="contract" />
  </properties>
  <testcase classname="gpu3" name="gpu3 pcie" time="0">
   <system-out>1 check passed.</system-out>
  </testcase>
  <testcase classname="gpu3" name="gpu3 gpu" time="0">
   <system-out>1 check passed.</system-out>
  </testcase>
  <testcase classname="gpu3" name="gpu3 fabric" time="0">
   <system-out>1 check passed.</system-out>
  </testcase>
 </testsuite>
</testsuites>