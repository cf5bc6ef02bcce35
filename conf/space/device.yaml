_target_: lnas.spaces.device.DeviceSpace
channels: 16  # Of a supernet's first stage. Every other network takes its widths from the budget.
cells: 1
operations: [plain, separable, residual, fused, inverted, pooled]
stock: true  # Also train a ResNet of the same budget, and ship it if it validates better.
