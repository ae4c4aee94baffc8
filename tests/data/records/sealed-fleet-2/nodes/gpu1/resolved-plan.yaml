name: copies
checks: [pcie.host_to_device, gpu.memory_bandwidth]
fabric: pairs
