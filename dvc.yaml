# Each stage lists its script, the code that it imports, and the files that it reads. A test holds the list true.
# Only `plan` reads params.yaml, so a changed parameter reruns just the stages whose effective settings change.

vars: # env, because DVC runs commands in the login shell, which may be tcsh
  - python: env PATH="$DVC_ROOT/.venv/bin:$PATH" python

stages:
  plan:
    desc: Check the parameters, and write each stage's effective settings
    cmd: ${python} -m stages.plan
    deps:
      [stages/plan.py, stages/__init__.py, stages/common, src/iwae/__init__.py, src/iwae/base, src/iwae/data,
       src/iwae/models, src/iwae/objectives.py, src/iwae/kernels, src/iwae/training, src/iwae/harness/choices.py,
       src/iwae/pipeline/looking.py, src/iwae/pipeline/own_code.py, src/iwae/pipeline/parameters.py,
       src/iwae/pipeline/plan.py, src/iwae/sheets,
       "${network.code}", "${data.path}"]
    params:
      - params.yaml:
    outs:
      - data/plan

  prepare:
    desc: Read and split the data
    cmd: ${python} -m stages.prepare
    deps:
      [stages/prepare.py, stages/__init__.py, stages/common, src/iwae/__init__.py, src/iwae/base,
       src/iwae/data/columns.py, src/iwae/data/datafile.py, src/iwae/data/readers, src/iwae/data/schema.py,
       src/iwae/data/splits.py, src/iwae/data/support.py, src/iwae/sheets,
       data/plan/prepare.json, data/mnist, "${data.path}"]
    outs:
      - data/prepared.safetensors

  init:
    desc: Build the untrained model
    cmd: ${python} -m stages.init
    deps:
      [stages/init.py, stages/__init__.py, stages/common, src/iwae/__init__.py, src/iwae/base,
       src/iwae/data/batches.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py, src/iwae/data/schema.py,
       src/iwae/data/splits.py, src/iwae/data/support.py, src/iwae/evaluation, src/iwae/models,
       src/iwae/sheets/columns.py,
       data/prepared.safetensors, data/plan/network.json, data/plan/init.json]
    outs:
      - data/checkpoints/s0.safetensors

  train:
    foreach: {s1: s0, s2: s1, s3: s2, s4: s3, s5: s4, s6: s5, s7: s6, s8: s7}
    do:
      desc: Train one stage, from the checkpoint of the one before
      cmd: ${python} -m stages.train ${key} ${item}
      deps:
        [stages/train.py, stages/__init__.py, stages/common, src/iwae/__init__.py, src/iwae/base,
         src/iwae/data/batches.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py, src/iwae/data/schema.py,
         src/iwae/data/splits.py, src/iwae/data/support.py, src/iwae/kernels/common, src/iwae/kernels/train,
         src/iwae/models, src/iwae/objectives.py, src/iwae/sheets/columns.py, src/iwae/training,
         data/prepared.safetensors, data/plan/network.json, "data/plan/${key}.json",
         "data/checkpoints/${item}.safetensors"]
      outs:
        - data/checkpoints/${key}.safetensors
        - metrics/curves/${key}.csv

  evaluate:
    foreach: [test, train]
    do:
      desc: Estimate the NLL of one split
      cmd: ${python} -m stages.evaluate ${item}
      deps:
        [stages/evaluate.py, stages/__init__.py, stages/common, stages/studies.py, src/iwae/__init__.py,
         src/iwae/base, src/iwae/data/batches.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py,
         src/iwae/data/schema.py, src/iwae/data/splits.py, src/iwae/data/support.py, src/iwae/evaluation,
         src/iwae/kernels/common, src/iwae/kernels/evaluate, src/iwae/models, src/iwae/sheets/columns.py,
         data/prepared.safetensors, data/plan/network.json, data/plan/evaluate.json, data/checkpoints/s8.safetensors]
      outs:
        - data/results/${item}.safetensors
        - metrics/curves/${item}_bound.csv
      metrics:
        - metrics/${item}.json: {cache: false}

  activity:
    desc: Measure which latent units are active
    cmd: ${python} -m stages.activity
    deps:
      [stages/activity.py, stages/__init__.py, stages/common, stages/studies.py, src/iwae/__init__.py, src/iwae/base,
       src/iwae/data/batches.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py, src/iwae/data/schema.py,
       src/iwae/data/splits.py, src/iwae/data/support.py, src/iwae/evaluation, src/iwae/kernels/common,
       src/iwae/kernels/evaluate, src/iwae/models, src/iwae/sheets/columns.py,
       data/prepared.safetensors, data/plan/network.json, data/plan/activity.json, data/checkpoints/s8.safetensors]
    outs:
      - data/results/activity.safetensors
    metrics:
      - metrics/units.json: {cache: false}

  prune:
    desc: Remove the inactive units
    cmd: ${python} -m stages.prune
    deps:
      [stages/prune.py, stages/__init__.py, stages/common, stages/studies.py, src/iwae/__init__.py, src/iwae/base,
       src/iwae/data/batches.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py, src/iwae/data/schema.py,
       src/iwae/data/splits.py, src/iwae/data/support.py, src/iwae/evaluation, src/iwae/kernels/common,
       src/iwae/kernels/evaluate, src/iwae/models, src/iwae/sheets/columns.py,
       data/prepared.safetensors, data/plan/network.json, data/plan/prune.json, data/checkpoints/s8.safetensors,
       data/results/activity.safetensors]
    outs:
      - data/checkpoints/pruned.safetensors
      - data/results/pruning.json

  evaluate_pruned:
    desc: Estimate the pruned model's NLL, with paired noise
    cmd: ${python} -m stages.evaluate_pruned
    deps:
      [stages/evaluate_pruned.py, stages/__init__.py, stages/common, stages/studies.py, src/iwae/__init__.py,
       src/iwae/base, src/iwae/data/batches.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py,
       src/iwae/data/schema.py, src/iwae/data/splits.py, src/iwae/data/support.py, src/iwae/evaluation,
       src/iwae/kernels/common, src/iwae/kernels/evaluate, src/iwae/models, src/iwae/sheets/columns.py,
       data/prepared.safetensors, data/plan/network.json, data/plan/evaluate.json,
       data/checkpoints/pruned.safetensors, data/results/pruning.json, data/results/test.safetensors]
    metrics:
      - metrics/pruned.json: {cache: false}

  ais:
    desc: Annealed importance sampling (off by default)
    cmd: ${python} -m stages.ais
    deps:
      [stages/ais.py, stages/__init__.py, stages/common, stages/studies.py, src/iwae/__init__.py, src/iwae/base,
       src/iwae/data/batches.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py, src/iwae/data/schema.py,
       src/iwae/data/splits.py, src/iwae/data/support.py, src/iwae/evaluation, src/iwae/kernels/common,
       src/iwae/kernels/evaluate, src/iwae/models, src/iwae/sheets/columns.py,
       data/prepared.safetensors, data/plan/network.json, data/plan/ais.json, data/checkpoints/s8.safetensors]
    outs:
      - data/results/ais
    metrics:
      - metrics/ais.json: {cache: false}

  bdmc:
    desc: Two-sided bounds on simulated data (off by default)
    cmd: ${python} -m stages.bdmc
    deps:
      [stages/bdmc.py, stages/__init__.py, stages/common, stages/studies.py, src/iwae/__init__.py, src/iwae/base,
       src/iwae/data/batches.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py, src/iwae/data/schema.py,
       src/iwae/data/splits.py, src/iwae/data/support.py, src/iwae/evaluation, src/iwae/kernels/common,
       src/iwae/kernels/evaluate, src/iwae/models, src/iwae/sheets/columns.py,
       data/prepared.safetensors, data/plan/network.json, data/plan/bdmc.json, data/checkpoints/s8.safetensors]
    metrics:
      - metrics/bdmc.json: {cache: false}

  gap:
    desc: Split the inference gap (off by default)
    cmd: ${python} -m stages.gap
    deps:
      [stages/gap.py, stages/__init__.py, stages/common, stages/studies.py, src/iwae/__init__.py, src/iwae/base,
       src/iwae/data/batches.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py, src/iwae/data/schema.py,
       src/iwae/data/splits.py, src/iwae/data/support.py, src/iwae/evaluation, src/iwae/kernels/common,
       src/iwae/kernels/evaluate, src/iwae/models, src/iwae/sheets/columns.py,
       data/prepared.safetensors, data/plan/network.json, data/plan/gap.json, data/checkpoints/s8.safetensors,
       data/results/ais]
    metrics:
      - metrics/gap.json: {cache: false}

  units_curve:
    desc: The NLL against the units kept (off by default)
    cmd: ${python} -m stages.units_curve
    deps:
      [stages/units_curve.py, stages/__init__.py, stages/common, stages/studies.py, src/iwae/__init__.py,
       src/iwae/base, src/iwae/data/batches.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py,
       src/iwae/data/schema.py, src/iwae/data/splits.py, src/iwae/data/support.py, src/iwae/evaluation,
       src/iwae/kernels/common, src/iwae/kernels/evaluate, src/iwae/models, src/iwae/sheets/columns.py,
       data/prepared.safetensors, data/plan/network.json, data/plan/units_curve.json, data/checkpoints/s8.safetensors,
       data/results/activity.safetensors]
    metrics:
      - metrics/units_curve.json: {cache: false}

  probe:
    desc: A linear probe on the codes, where there are labels
    cmd: ${python} -m stages.probe
    deps:
      [stages/probe.py, stages/__init__.py, stages/common, src/iwae/__init__.py, src/iwae/base,
       src/iwae/data/batches.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py, src/iwae/data/schema.py,
       src/iwae/data/splits.py, src/iwae/data/support.py, src/iwae/evaluation/probe.py, src/iwae/models,
       src/iwae/sheets/columns.py,
       data/prepared.safetensors, data/plan/network.json, data/plan/probe.json, data/checkpoints/s8.safetensors]
    metrics:
      - metrics/probe.json: {cache: false}

  export:
    desc: Write each example's log-likelihood and code as CSV
    cmd: ${python} -m stages.export
    deps:
      [stages/export.py, stages/__init__.py, stages/common, stages/studies.py, src/iwae/__init__.py, src/iwae/base,
       src/iwae/data/batches.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py, src/iwae/data/schema.py,
       src/iwae/data/splits.py, src/iwae/data/support.py, src/iwae/evaluation, src/iwae/kernels/common,
       src/iwae/kernels/evaluate, src/iwae/models, src/iwae/report/exports.py, src/iwae/sheets/columns.py,
       data/prepared.safetensors, data/plan/network.json, data/plan/export.json, data/checkpoints/s8.safetensors,
       data/results/test.safetensors, data/results/train.safetensors]
    outs:
      - metrics/exports

  impute:
    desc: Fill a table's gaps
    cmd: ${python} -m stages.impute
    deps:
      [stages/impute.py, stages/__init__.py, stages/common, stages/table_jobs.py, src/iwae/__init__.py, src/iwae/base,
       src/iwae/data/batches.py, src/iwae/data/columns.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py,
       src/iwae/data/readers, src/iwae/data/schema.py, src/iwae/data/splits.py, src/iwae/data/support.py,
       src/iwae/evaluation/estimate.py, src/iwae/evaluation/weights.py, src/iwae/kernels/common,
       src/iwae/kernels/train, src/iwae/models, src/iwae/objectives.py, src/iwae/sheets, src/iwae/tables,
       src/iwae/training,
       data/prepared.safetensors, data/plan/network.json, data/plan/impute.json, data/checkpoints/s8.safetensors,
       "${data.path}"]
    outs:
      - metrics/table/impute
    metrics:
      - metrics/impute.json: {cache: false}

  score:
    desc: Find a table's odd rows
    cmd: ${python} -m stages.score
    deps:
      [stages/score.py, stages/__init__.py, stages/common, stages/table_jobs.py, src/iwae/__init__.py, src/iwae/base,
       src/iwae/data/batches.py, src/iwae/data/columns.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py,
       src/iwae/data/readers, src/iwae/data/schema.py, src/iwae/data/splits.py, src/iwae/data/support.py,
       src/iwae/kernels/common, src/iwae/kernels/train, src/iwae/models, src/iwae/objectives.py, src/iwae/sheets,
       src/iwae/tables, src/iwae/training,
       data/prepared.safetensors, data/plan/network.json, data/plan/score.json, data/checkpoints/s8.safetensors,
       "${data.path}"]
    outs:
      - metrics/table/score
    metrics:
      - metrics/score.json: {cache: false}

  sample:
    desc: Draw new rows for a table
    cmd: ${python} -m stages.sample
    deps:
      [stages/sample.py, stages/__init__.py, stages/common, stages/table_jobs.py, src/iwae/__init__.py, src/iwae/base,
       src/iwae/data/batches.py, src/iwae/data/columns.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py,
       src/iwae/data/readers, src/iwae/data/schema.py, src/iwae/data/splits.py, src/iwae/data/support.py,
       src/iwae/kernels/common, src/iwae/kernels/train, src/iwae/models, src/iwae/objectives.py, src/iwae/sheets,
       src/iwae/tables, src/iwae/training,
       data/prepared.safetensors, data/plan/network.json, data/plan/sample.json, data/checkpoints/s8.safetensors]
    outs:
      - metrics/table/sample
    metrics:
      - metrics/sample.json: {cache: false}

  report:
    desc: Draw the figures and write the report
    cmd: ${python} -m stages.report
    deps:
      [stages/report.py, stages/__init__.py, stages/common, src/iwae/__init__.py, src/iwae/base,
       src/iwae/data/batches.py, src/iwae/data/columns.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py,
       src/iwae/data/readers, src/iwae/data/schema.py, src/iwae/data/splits.py, src/iwae/data/support.py,
       src/iwae/evaluation/activity.py, src/iwae/evaluation/estimate.py, src/iwae/evaluation/weights.py,
       src/iwae/kernels/common, src/iwae/kernels/train, src/iwae/models, src/iwae/objectives.py, src/iwae/report,
       src/iwae/sheets, src/iwae/tables, src/iwae/training,
       data/prepared.safetensors, data/plan/network.json, data/plan/report.json, data/checkpoints/s8.safetensors,
       data/results/test.safetensors, data/results/train.safetensors, data/results/activity.safetensors,
       metrics/pruned.json, metrics/ais.json, metrics/bdmc.json, metrics/gap.json, metrics/units_curve.json,
       metrics/probe.json, metrics/impute.json]
    outs:
      - metrics/report.html
      - metrics/curves/history.csv
    plots:
      - metrics/figures

  continue_training:
    foreach: ${continue_with}
    do:
      desc: Go on from stage 8 with another objective
      cmd: ${python} -m stages.continue_training ${item}
      deps:
        [stages/continue_training.py, stages/__init__.py, stages/common, stages/train.py, src/iwae/__init__.py,
         src/iwae/base, src/iwae/data/batches.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py,
         src/iwae/data/schema.py, src/iwae/data/splits.py, src/iwae/data/support.py, src/iwae/kernels/common,
         src/iwae/kernels/train, src/iwae/models, src/iwae/objectives.py, src/iwae/sheets/columns.py,
         src/iwae/training,
         data/prepared.safetensors, data/plan/network.json, "data/plan/continue_${item}.json",
         data/checkpoints/s8.safetensors]
      outs:
        - data/checkpoints/continue_${item}.safetensors
        - metrics/continue_${item}/curve.csv

  continue_analysis:
    foreach: ${continue_with}
    do:
      desc: Repeat the analysis after the change of objective
      cmd: ${python} -m stages.continue_analysis ${item}
      deps:
        [stages/continue_analysis.py, stages/__init__.py, stages/activity.py, stages/common, stages/evaluate.py,
         stages/evaluate_pruned.py, stages/prune.py, stages/studies.py, src/iwae/__init__.py, src/iwae/base,
         src/iwae/data/batches.py, src/iwae/data/datafile.py, src/iwae/data/inputs.py, src/iwae/data/schema.py,
         src/iwae/data/splits.py, src/iwae/data/support.py, src/iwae/evaluation, src/iwae/kernels/common,
         src/iwae/kernels/evaluate, src/iwae/models, src/iwae/sheets/columns.py,
         data/prepared.safetensors, data/plan/network.json, data/plan/evaluate.json, data/plan/activity.json,
         data/plan/prune.json, "data/checkpoints/continue_${item}.safetensors"]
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
      cmd: ${python} -m stages.continue_report ${item}
      deps:
        [stages/continue_report.py, stages/__init__.py, stages/common, stages/report.py, src/iwae/__init__.py,
         src/iwae/base, src/iwae/data/batches.py, src/iwae/data/columns.py, src/iwae/data/datafile.py,
         src/iwae/data/inputs.py, src/iwae/data/readers, src/iwae/data/schema.py, src/iwae/data/splits.py,
         src/iwae/data/support.py, src/iwae/evaluation/activity.py, src/iwae/evaluation/estimate.py,
         src/iwae/evaluation/weights.py, src/iwae/kernels/common, src/iwae/kernels/train, src/iwae/models,
         src/iwae/objectives.py, src/iwae/report, src/iwae/sheets, src/iwae/tables, src/iwae/training,
         data/prepared.safetensors, data/plan/network.json, data/plan/report.json, data/plan/s8.json,
         "data/checkpoints/continue_${item}.safetensors", "data/results/continue_${item}",
         "metrics/continue_${item}/pruned.json"]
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
