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
