"""The intent classifier of Guo et al. (2023): an LSTM whose REINFORCE policy keeps or masks each word."""
