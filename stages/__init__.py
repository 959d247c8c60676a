"""One thin script for each stage of dvc.yaml. `python -m iwae.pipeline NAME` calls its `main`."""
