"""From a corpus to a published model. `training.run_pipeline` calls the components in order."""
