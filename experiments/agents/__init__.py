"""The learners. `config` has their settings; `dqn` and `drift` have their loops."""
