# Every setting and its default. An experiment overrides some of them, and the command line overrides both.
defaults:
  - _self_
  - data: digits
  - space: darts
  - method: shapley
  - evaluator: train
  - hardware: auto
  - logger: null
  - callbacks: null
  - experiment: quickstart
  - optional tuning: ${experiment}_${data}  # What an experiment changes for one data set.
  - optional proxy: ${experiment}_${space}  # What it changes for one space.
  - row: null  # One row of experiment=ablation.
  - cluster: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
metric: auto  # What is optimised: accuracy, balanced_accuracy, f1 or auc; for numbers r2, rmse or mae.
resume: null  # A run's folder. `auto` continues whatever is in this job's own folder.
reuse: null  # A run whose search is taken over, for another budget, shortlist or retraining.
finetune: null  # A run whose model is trained further, on this data.
architecture: null  # Skips the search: a published name, a file, a run's folder or the text itself.
compile: auto  # Numba kernels on a CPU, CUDA graphs on one GPU. `true` refuses what they cannot run; `false` is eager.
progress: true

trainer:  # Any argument of Lightning's Trainer, for the search.
  max_epochs: null  # null suits a supernet's epochs to the data, and trains candidates for pnas.proxy_epochs.

search:  # How the supernet, or each candidate, is trained.
  optimizer: sgd  # sgd, nesterov, adam, adamw or muon
  learning_rate: 0.05
  final_learning_rate: 0.0
  schedule: cosine  # cosine, linear or constant
  ramp_epochs: 0  # Over which the rate rises, an epoch at a time.
  ramp_share: 0.0  # The share of the training over which it rises step by step.
  momentum: 0.9
  weight_decay: 3.0e-4
  clip: 5.0  # The largest gradient norm. 0 is off.
  label_smoothing: 0.0
  auxiliary_weight: 0.0
  drop_path: 0.0  # Reached linearly by the last epoch.
  cutout: 0.0  # A share of the image's side.
  jitter: 0.0
  batch_size: null  # Over all devices. null takes data.batch_size.
  valid_fraction: 0.5  # Held out, unless the data has a validation split of its own.
  subsample: 1.0  # The share of each class that is used at all.
  keep_best: false  # End with the epoch that validated best.
  image_size: null  # Larger images are shrunk to this side for the search alone.
  steps: 900  # What a supernet's automatic epochs aim for.

shapley:
  warmup_epochs: null  # null takes half of trainer.max_epochs.
  permutations: 24  # M
  batch_size: 32  # Images that score one permutation.
  threshold: 0.5  # η. null turns truncation off.
  reach: 0.4  # An order also ends once it has removed this share of the operations. The paper has 1.
  momentum: 0.8  # μ
  step_size: 0.1  # ε
  sampling: latin  # latin, independent or exact
  smoothing: null  # null scores a coalition by its likelihood, exp(-loss). A number scores accuracy, blurred that far.
  pooling: true  # A player gets a share of its edge's value, plus its operation's lead on like edges. false values each alone.
  statistics: running  # BatchNorm's statistics while scoring: running or batch.
  renormalise: true  # Hand a removed player's weight to its rivals.
  masking: 0.2  # Train on coalitions that lack up to this share of the players. The paper has 0.

darts:  # Adam on α.
  learning_rate: 3.0e-4
  weight_decay: 1.0e-3

diversity:  # See docs/diversity.md.
  delta: auto  # auto suits the space and how good the proxy proves. A number is a fixed distance, and 0 is top-M.
  gamma: 0.5
  gamma_in: 0.1
  gamma_out: 0.1
  gamma_f: 1.0
  hops: 2
  probability: 1.0
  landmarks: all

pnas:
  blocks: 5  # B
  beam: 256  # K
  proxy_epochs: 20
  surrogate_steps: 200  # Of each predictor at each level.

screen:  # After a supernet search: train its choice and the rivals one edge away, at the deployed depth.
  size: 1  # The most cells, taken by total α. 1 keeps the supernet's choice.
  epochs: 1  # Of each, as `search` and `trainer` say.

shortlist:
  size: 1  # How many architectures are retrained.
  selection: diverse  # diverse, top or adaptive
  combine: best  # Keep the best by validation, or let all vote.

retrain:
  epochs: auto  # auto suits the data's size. 0 reports the size and trains nothing.
  channels: auto  # auto suits the data, or fills a budget. null is the size that the literature deploys.
  cells: auto
  # The rest are as under `search`.
  optimizer: sgd
  learning_rate: 0.05
  final_learning_rate: 0.0
  schedule: cosine
  ramp_epochs: 0
  ramp_share: 0.0
  momentum: 0.9
  weight_decay: 3.0e-4
  clip: 5.0
  label_smoothing: 0.0
  auxiliary_weight: 0.0
  drop_path: 0.0
  cutout: 0.0
  jitter: 0.0
  batch_size: null
  valid_fraction: 0.1
  subsample: 1.0
  keep_best: false

budget:  # Hard limits. A list such as [0.1ms,0.3ms] gives a model at each, from one search.
  params: null  # Such as 300k or 1.5M.
  macs: null
  latency: null  # Such as 2ms: the median for one image, of model.onnx in ONNX Runtime on one thread.
  bytes: null  # Such as 200kB: of model.onnx.
  time: null  # Such as 5m: of the whole command.
  device: null  # Another device's latencies: a CSV file of architectures, or a function of an ONNX file's path.
  column: null  # Of that CSV file.
  cut: both  # What gives way first: size (width and depth) or operations. both shares the cut.

export:
  pt2: true
  onnx: auto  # auto writes it beside model.pt2 if the `onnx` extra is installed.
  int8: false  # Quantise model.onnx, which budgets then apply to. full computes in integers even where slower.
  report: true

hydra:
  output_subdir: null
  job:
    name: lnas
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S-%f}
  callbacks:
    sweep:
      _target_: lnas.cli.sweep.Watcher
  help:
    app_name: lnas
    header: "lnas searches for a neural architecture, retrains it and reports on it. Override a setting with name=value."
