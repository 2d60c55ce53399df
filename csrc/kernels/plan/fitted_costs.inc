// Device, cost, value. `python -m benchmarks fit` rewrites the rows of one device.
