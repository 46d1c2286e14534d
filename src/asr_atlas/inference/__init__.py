"""Optimized inference that gives the tokens of transformers' greedy decoding.

It performs the same arithmetic in another order, and imports only torch and NumPy.
"""
