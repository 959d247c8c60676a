# Change a value here, or for one experiment: dvc exp run -S k=50
# null takes the preset's or the recipe's value. docs/parameters.md describes every key.

k: 1                # samples per example in training
objective: iwae     # vae, iwae, dreg, stl, miwae, ciwae, piwae, renyi, or module:function
layers: 1           # stochastic layers: 1 or 2, or more with `latent`
dataset: mnist      # mnist, omniglot, mnist_fixed, fashion_mnist
preset: quick       # quick (not the paper's result), paper, smoke
recipe: released    # released (the authors' program), paper (the paper's text), fast, best
budget: null        # the time for training, such as 20m; it replaces the preset's epochs
seed: 0
backend: auto       # auto, fused, reference
device: cpu         # cpu, cuda, mps, auto
continue_with: []   # [iwae] or [vae]: change the objective after stage 8

resample: null      # backward through this many draws from the k samples, or all
groups: null        # miwae, piwae
beta: null          # ciwae
alpha: null         # renyi
kl_weight: null     # a number, or [[step, weight], ...]
free_bits: null     # nats for each unit
hide_cells: null    # the largest share of a row to hide and fill in training
augment: null       # [flip, shift], or one of them: random changes to training images

conditional: false  # true: the networks are given each example's label
prior: null         # normal, mixture, vamp, flow, or module:Class
posterior: null     # normal, flow
latent: null        # units in each stochastic layer, such as [100, 50]
hidden: null        # hidden widths, such as [200, 200]
network:
  kind: null        # mlp, conv, resnet, ladder, table, or module:Class; by default mlp, or table for one
  encoder: null     # your own, such as example:Encoder
  decoder: null
  code: networks    # the file or folder that holds your own code
own: {}             # your own hyperparameters, such as {df: 5}, for the classes and functions that name them

data:
  path: data/builtin.txt  # your own file or folder; git ignores data/own/
  likelihood: null  # bernoulli, gaussian, discretised, negative_binomial, mixed, or module:Class
  id_column: null
  label_column: null
  split_column: null
  ignore_columns: null
  validation_fraction: 0.1
  test_fraction: 0.1
  split_seed: 0
  key: null
  image_shape: null
  transpose: null
  header: null
  decimal: null
  encoding: null
  na_values: null   # further marks for a gap, such as [-999]
  types: null       # corrections, such as {zip: category}

batch_size: null
shuffle: null
drop_last: null
optimizer: null     # released_adam, adam, adamw, soap, sgd, rmsprop, or module:function
momentum: null
weight_decay: null
clip_norm: null
clip_spikes: null   # times the usual norm of the gradient
warmup_steps: null
average: null       # the decay of a moving average of the weights
precision: null     # float32, bf16
compile: null       # true: torch.compile; false: no CUDA graphs either
lr: null            # for all stages
scheduler: null     # constant, cosine, milestones such as 200-400
schedule:
  s1: {epochs: null, lr: null}
  s2: {epochs: null, lr: null}
  s3: {epochs: null, lr: null}
  s4: {epochs: null, lr: null}
  s5: {epochs: null, lr: null}
  s6: {epochs: null, lr: null}
  s7: {epochs: null, lr: null}
  s8: {epochs: null, lr: null}

evaluate:
  samples: null
  examples: null    # scored from each split
  seed: 0
  own: null         # module:function of the model and the data, which returns your own metrics
prune:
  threshold: 0.01
table:              # when data.path is a table
  jobs: null        # impute, score and sample; by default on, but for over 100 plain numbers
  level: 0.9        # of the intervals
  draws: 0          # filled tables for multiple imputation
  samples: 1000     # new rows
  given: null       # cells that they all have, such as {sex: female}
  rules: null       # further ones to keep, such as [total = price * count]
  no_rules: null    # found ones to turn off: as printed, by a column, or all
probe: {top_k: 5, threshold: 0.5}
diagnostics:        # turning one on trains nothing
  ais: false
  bdmc: false
  gap: false
  units_curve: false
  export_all: false # export every split, not only the test examples
  examples: null
  steps: null
