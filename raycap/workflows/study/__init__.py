"""The ablation study: `run`, `score`, `eval`, `report` and `demo`."""
