"""Speed and memory against peers, measured in one run. docs/benchmarks.md has the results."""
