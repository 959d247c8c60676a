"""The public API: each name and the module that defines it. Everything else is internal."""

EXPORTS = {
    "IwaeError": "iwae.core.errors",
    # Data
    "Data": "iwae.core.data",
    "load_dataset": "iwae.sources.load",
    # Models
    "conv": "iwae.core.architectures",
    "custom": "iwae.core.architectures",
    "mlp": "iwae.core.architectures",
    "load": "iwae.core.checkpoint",
    "save": "iwae.core.checkpoint",
    # Training
    "fit": "iwae.harness.fit",
    "Hook": "iwae.training.hooks",
    "paper_schedule": "iwae.training.recipes",
    "Monitor": "iwae.harness.standard_hooks",
    "Print": "iwae.harness.standard_hooks",
    "Sample": "iwae.harness.standard_hooks",
    "Save": "iwae.harness.standard_hooks",
    "RunFolder": "iwae.harness.run_folder",
    "TensorBoard": "iwae.harness.tensorboard",
    "middle_slices": "iwae.harness.tensorboard",
    "object_slices": "iwae.harness.tensorboard",
    "warm_start": "iwae.harness.warm_start",
    # Outputs and scores
    "ImageWriter": "iwae.harness.writers",
    "write_predictions": "iwae.harness.writers",
    "dice": "iwae.harness.scores",
    "one_hot": "iwae.harness.scores",
    "psnr": "iwae.harness.scores",
    # Evaluation
    "ais": "iwae.evaluation.annealing",
    "bdmc": "iwae.evaluation.annealing",
    "inference_gap": "iwae.evaluation.gap",
    "linear_probe": "iwae.evaluation.probe",
    "compare": "iwae.evaluation.comparison",
    "log_likelihood": "iwae.evaluation.likelihood",
    "prune": "iwae.evaluation.pruning",
    "unit_activity": "iwae.evaluation.activity",
}
