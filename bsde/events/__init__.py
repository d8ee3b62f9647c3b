"""Probes that run before a solve, for events that an ordinary simulation would miss.

`time_events` finds jumps and fast changes in time, in the `time_signals` of the problem's functions.
`rare_events` finds payoffs that few paths reach, with samples from `payoff_probe`.
"""
