# `library` fingerprints the code that each stage imports, and `plan` writes each stage's effective settings.
# A stage depends on its own two files, so an edit or a changed parameter reruns only what it can affect.

vars: # env, because DVC runs commands in the login shell, which may be tcsh
  - python: env PATH="$DVC_ROOT/.iwae/bin:$DVC_ROOT/.venv/bin:$PATH" python

stages:
  library:
    desc: Fingerprint the library's code and your own, without comments or layout
    cmd: ${python} -m iwae.pipeline library
    always_changed: true
    outs:
      - data/code

  plan:
    desc: Check the parameters, and write each stage's effective settings
    cmd: ${python} -m iwae.pipeline plan
    deps:
      - data/code/plan
      - ${data.path}
    params:
      - params.yaml:
    outs:
      - data/plan

  prepare:
    desc: Read and split the data
    cmd: ${python} -m iwae.pipeline prepare
    deps:
      - data/code/prepare
      - data/plan/prepare.json
      - ${data.path}
    outs:
      - data/prepared.safetensors

  init:
    desc: Build the untrained model
    cmd: ${python} -m iwae.pipeline init
    deps:
      - data/code/init
      - data/prepared.safetensors
      - data/plan/network.json
      - data/plan/init.json
    outs:
      - data/checkpoints/s0.safetensors
      - data/checkpoints/best/s0.safetensors

  train:
    foreach: {s1: s0, s2: s1, s3: s2, s4: s3, s5: s4, s6: s5, s7: s6, s8: s7}
    do:
      desc: Train one stage, from the checkpoint of the one before
      cmd: ${python} -m iwae.pipeline train ${key} ${item}
      deps:
        - data/code/train
        - data/prepared.safetensors
        - data/plan/network.json
        - data/plan/${key}.json
        - data/checkpoints/${item}.safetensors
        - data/checkpoints/best/${item}.safetensors
      outs:
        - data/checkpoints/${key}.safetensors
        - data/checkpoints/best/${key}.safetensors
        - metrics/curves/${key}.csv

  evaluate:
    foreach: [test, train]
    do:
      desc: Estimate the NLL of one split
      cmd: ${python} -m iwae.pipeline evaluate ${item}
      deps:
        - data/code/evaluate
        - data/prepared.safetensors
        - data/plan/network.json
        - data/plan/evaluate.json
        - data/checkpoints/best/s8.safetensors
      outs:
        - data/results/${item}.safetensors
        - metrics/curves/${item}_bound.csv
      metrics:
        - metrics/${item}.json: {cache: false}

  evaluate_own:
    desc: Your own metrics (off by default)
    cmd: ${python} -m iwae.pipeline evaluate_own
    deps:
      - data/code/evaluate_own
      - data/prepared.safetensors
      - data/plan/network.json
      - data/plan/own.json
      - data/checkpoints/best/s8.safetensors
    metrics:
      - metrics/own.json: {cache: false}

  activity:
    desc: Measure which latent units are active
    cmd: ${python} -m iwae.pipeline activity
    deps:
      - data/code/activity
      - data/prepared.safetensors
      - data/plan/network.json
      - data/plan/activity.json
      - data/checkpoints/best/s8.safetensors
    outs:
      - data/results/activity.safetensors
    metrics:
      - metrics/units.json: {cache: false}

  prune:
    desc: Remove the inactive units
    cmd: ${python} -m iwae.pipeline prune
    deps:
      - data/code/prune
      - data/prepared.safetensors
      - data/plan/network.json
      - data/plan/prune.json
      - data/checkpoints/best/s8.safetensors
      - data/results/activity.safetensors
    outs:
      - data/checkpoints/pruned.safetensors
      - data/results/pruning.json

  evaluate_pruned:
    desc: Estimate the pruned model's NLL, with paired noise
    cmd: ${python} -m iwae.pipeline evaluate_pruned
    deps:
      - data/code/evaluate_pruned
      - data/prepared.safetensors
      - data/plan/network.json
      - data/plan/evaluate.json
      - data/checkpoints/pruned.safetensors
      - data/results/pruning.json
      - data/results/test.safetensors
    metrics:
      - metrics/pruned.json: {cache: false}

  ais:
    desc: Annealed importance sampling (off by default)
    cmd: ${python} -m iwae.pipeline ais
    deps:
      - data/code/ais
      - data/prepared.safetensors
      - data/plan/network.json
      - data/plan/ais.json
      - data/checkpoints/best/s8.safetensors
    outs:
      - data/results/ais
    metrics:
      - metrics/ais.json: {cache: false}

  bdmc:
    desc: Two-sided bounds on simulated data (off by default)
    cmd: ${python} -m iwae.pipeline bdmc
    deps:
      - data/code/bdmc
      - data/prepared.safetensors
      - data/plan/network.json
      - data/plan/bdmc.json
      - data/checkpoints/best/s8.safetensors
    metrics:
      - metrics/bdmc.json: {cache: false}

  gap:
    desc: Split the inference gap (off by default)
    cmd: ${python} -m iwae.pipeline gap
    deps:
      - data/code/gap
      - data/prepared.safetensors
      - data/plan/network.json
      - data/plan/gap.json
      - data/checkpoints/best/s8.safetensors
      - data/results/ais
    metrics:
      - metrics/gap.json: {cache: false}

  units_curve:
    desc: The NLL against the units kept (off by default)
    cmd: ${python} -m iwae.pipeline units_curve
    deps:
      - data/code/units_curve
      - data/prepared.safetensors
      - data/plan/network.json
      - data/plan/units_curve.json
      - data/checkpoints/best/s8.safetensors
      - data/results/activity.safetensors
    metrics:
      - metrics/units_curve.json: {cache: false}

  probe:
    desc: A linear probe on the codes, where there are labels
    cmd: ${python} -m iwae.pipeline probe
    deps:
      - data/code/probe
      - data/prepared.safetensors
      - data/plan/network.json
      - data/plan/probe.json
      - data/checkpoints/best/s8.safetensors
    metrics:
      - metrics/probe.json: {cache: false}

  export:
    desc: Write each example's log-likelihood and code as CSV
    cmd: ${python} -m iwae.pipeline export
    deps:
      - data/code/export
      - data/prepared.safetensors
      - data/plan/network.json
      - data/plan/export.json
      - data/checkpoints/best/s8.safetensors
      - data/results/test.safetensors
      - data/results/train.safetensors
    outs:
      - metrics/exports

  impute:
    desc: Fill a table's gaps
    cmd: ${python} -m iwae.pipeline impute
    deps:
      - data/code/impute
      - data/prepared.safetensors
      - data/plan/network.json
      - data/plan/impute.json
      - data/checkpoints/best/s8.safetensors
      - ${data.path}
    outs:
      - metrics/table/impute
    metrics:
      - metrics/impute.json: {cache: false}

  score:
    desc: Find a table's odd rows
    cmd: ${python} -m iwae.pipeline score
    deps:
      - data/code/score
      - data/prepared.safetensors
      - data/plan/network.json
      - data/plan/score.json
      - data/checkpoints/best/s8.safetensors
      - ${data.path}
    outs:
      - metrics/table/score
    metrics:
      - metrics/score.json: {cache: false}

  sample:
    desc: Draw new rows for a table
    cmd: ${python} -m iwae.pipeline sample
    deps:
      - data/code/sample
      - data/prepared.safetensors
      - data/plan/network.json
      - data/plan/sample.json
      - data/checkpoints/best/s8.safetensors
    outs:
      - metrics/table/sample
    metrics:
      - metrics/sample.json: {cache: false}

  report:
    desc: Draw the figures and write the report
    cmd: ${python} -m iwae.pipeline report
    deps:
      - data/code/report
      - data/prepared.safetensors
      - data/plan/network.json
      - data/plan/report.json
      - data/checkpoints/s8.safetensors
      - data/checkpoints/best/s8.safetensors
      - data/results/test.safetensors
      - data/results/train.safetensors
      - data/results/activity.safetensors
      - metrics/pruned.json
      - metrics/ais.json
      - metrics/bdmc.json
      - metrics/gap.json
      - metrics/units_curve.json
      - metrics/probe.json
      - metrics/impute.json
      - metrics/own.json
    outs:
      - metrics/report.html
      - metrics/curves/history.csv
    plots:
      - metrics/figures

  continue_training:
    foreach: ${continue_with}
    do:
      desc: Go on from stage 8 with another objective
      cmd: ${python} -m iwae.pipeline continue_training ${item}
      deps:
        - data/code/continue_training
        - data/prepared.safetensors
        - data/plan/network.json
        - data/plan/continue_${item}.json
        - data/checkpoints/s8.safetensors
      outs:
        - data/checkpoints/continue_${item}.safetensors
        - data/checkpoints/best/continue_${item}.safetensors
        - metrics/continue_${item}/curve.csv

  continue_analysis:
    foreach: ${continue_with}
    do:
      desc: Repeat the analysis after the change of objective
      cmd: ${python} -m iwae.pipeline continue_analysis ${item}
      deps:
        - data/code/continue_analysis
        - data/prepared.safetensors
        - data/plan/network.json
        - data/plan/evaluate.json
        - data/plan/activity.json
        - data/plan/prune.json
        - data/checkpoints/best/continue_${item}.safetensors
      outs:
        - data/checkpoints/continue_${item}_pruned.safetensors
        - data/results/continue_${item}
        - metrics/continue_${item}/curves/test_bound.csv
        - metrics/continue_${item}/curves/train_bound.csv
      metrics:
        - metrics/continue_${item}/test.json: {cache: false}
        - metrics/continue_${item}/train.json: {cache: false}
        - metrics/continue_${item}/units.json: {cache: false}
        - metrics/continue_${item}/pruned.json: {cache: false}

  continue_report:
    foreach: ${continue_with}
    do:
      desc: The figures and the report after the change of objective
      cmd: ${python} -m iwae.pipeline continue_report ${item}
      deps:
        - data/code/continue_report
        - data/prepared.safetensors
        - data/plan/network.json
        - data/plan/report.json
        - data/plan/s8.json
        - data/checkpoints/continue_${item}.safetensors
        - data/checkpoints/best/continue_${item}.safetensors
        - data/results/continue_${item}
        - metrics/continue_${item}/pruned.json
      outs:
        - metrics/continue_${item}/report.html
        - metrics/continue_${item}/curves/history.csv
      plots:
        - metrics/continue_${item}/figures

plots:
  - Training and validation bound:
      x: epoch
      y_label: NLL bound (nats)
      y:
        metrics/curves/history.csv: [training, validation]
  - Active units:
      x: epoch
      y:
        metrics/curves/history.csv: active_units
  - NLL against samples:
      x: samples
      y:
        metrics/curves/test_bound.csv: nll
        metrics/curves/train_bound.csv: nll
