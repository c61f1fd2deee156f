"""How data falls on a tiling: `tally` counts, `advice` judges, and `report` prints."""
