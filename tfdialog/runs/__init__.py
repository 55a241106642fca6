"""The run folder: its versions, its cached artifacts and the steps that made them."""
