"""Cutting a trained network down, whatever its code.

`tracing` turns it into a graph of plain layers. `anatomy` finds in that graph the channels that can only go together,
and the places where the network can stop. `ranking` orders those channels by what each adds to the ones before it,
and `cutting` builds the smaller dense network, or one whose groups of channels can be masked.
"""
