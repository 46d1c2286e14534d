"""Cutting long recordings into clips of whole sentences, each with a draft transcript."""
