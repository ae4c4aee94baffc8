checks: [inventory]
fabric: pairs
min_time: 0.05 s
soak: true
soak_time: 4 min
