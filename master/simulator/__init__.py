"""A discrete-event simulator: the real state machine, with modelled workers and network.

It has no scheduler of its own. Start at simulation.py.
"""
