"""The seven stages of a sweep. In each folder, files named `host*` are trusted, and run outside
the sandbox. The rest run inside it.
"""

# In order. These are also the names of the stages' records in the ledger, so they never change.
STAGES = ("audit", "literature", "topics", "implement", "checks", "crossover", "promote")
