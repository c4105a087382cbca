"""From a user's request to an experiment: the catalogue of models, data files, and the checks before a run."""
