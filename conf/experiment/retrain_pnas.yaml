# @package _global_
# The final training of PNAS and Divs-PNAS on CIFAR-10.
defaults:
  - retrain_cifar
  - override /space: pnas
  - _self_
architecture: pnasnet5
retrain: {drop_path: 0.4, cutout: 0.0}
