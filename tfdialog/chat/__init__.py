"""The chat model of Sankar and Ravi (2019): an HRED that picks a turn's attributes and then writes it."""
