# @package _global_
# Divs-PNAS on CIFAR-10: 5 blocks, a beam of 256, and 20 epochs for each candidate at N = 2 and F = 24.
defaults:
  - retrain_pnas
  - override /method: pnas
  - _self_
architecture: null
data: {batch_size: 128}
search: {learning_rate: 0.01, valid_fraction: 0.1}
retrain: {batch_size: "${lnas.min:96,${data.batch_size}}"}
